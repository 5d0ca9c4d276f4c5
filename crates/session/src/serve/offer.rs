use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use futures::{FutureExt, future::BoxFuture};
use meshling_a2a_http::{CARD_PATH, IntoBackend};
use meshling_mcp_relay::Upstream;
use meshling_runtime::time::timeout;
use meshling_wire::{Service, ServiceType, path::service_url};

use super::{Handler, Inbound, Ingress, Served, health, http::CALLER_HEADERS, work::LAST_CALL};
use crate::{
    Error,
    error::check_open,
    keep_alive::KeepAlive,
    platform::{self, ServerHandler},
};

/// The serving layer, as a user's handle holds it.
#[derive(Clone)]
pub(crate) struct Handle {
    inbound: Arc<Inbound>,
    _keep_alive: KeepAlive,
}

impl Handle {
    pub(crate) fn new(inbound: Arc<Inbound>, keep_alive: KeepAlive) -> Self {
        Self { inbound, _keep_alive: keep_alive }
    }
}

/// A service that is not being served yet. Await it to start.
#[must_use = "nothing is served until this is awaited"]
pub struct Offer {
    handle: Handle,
    served: Result<Served, Error>,
}

impl Offer {
    /// Also publishes it in the directory and in this member's catalog, so that others find it by
    /// name. Otherwise it is reached by peer ID only.
    pub fn announce(self) -> Self {
        self.with(|served| served.is_announced = true)
    }

    /// What the catalog says of it.
    pub fn description(self, description: impl Into<String>) -> Self {
        self.with(|served| served.description = description.into())
    }

    /// Announces it only while `is_up` says so, within 2 s. A server at a URL or behind a command
    /// is probed without this.
    pub fn probe<F>(self, is_up: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let verdict = |is_up: bool| is_up.then_some(()).ok_or_else(|| "it failed its probe".into());
        self.with(|served| served.probe = Some(health::probe(move || is_up().map(verdict))))
    }

    /// Announces it, and has routers let callers from outside the mesh reach it
    /// at [`Serving::public_url`]. The policy must allow that.
    pub fn public(self, ingress: Ingress) -> Self {
        self.announce().with(|served| served.ingress = Some(ingress))
    }

    pub(crate) fn http<Kind>(
        handle: Handle,
        kind: ServiceType,
        name: &str,
        backend: impl IntoBackend<Kind>,
    ) -> Self {
        let backend = match backend.into_backend() {
            Ok(backend) => backend,
            Err(error) => {
                return Self { handle, served: Err(Error::Invalid(error.to_string())) };
            }
        };
        let path = if kind == ServiceType::A2a { CARD_PATH } else { "/v1/models" };
        let probe = backend.url().map(|_| health::of_backend(backend.clone(), path));
        Self::new(handle, kind, name, Handler::Http(backend), probe)
    }

    pub(crate) fn mcp(handle: Handle, name: &str, handler: impl ServerHandler + Clone) -> Self {
        let serve =
            move |transport, gate, _| platform::serve(handler.clone(), transport, gate).boxed();
        Self::new(handle, ServiceType::Mcp, name, Handler::Mcp(Box::new(serve)), None)
    }

    pub(crate) fn upstream(handle: Handle, name: &str, upstream: Upstream) -> Self {
        let upstream = Arc::new(upstream.with_caller_headers(CALLER_HEADERS));
        let probed = upstream.clone();
        let probe = move || {
            let upstream = probed.clone();
            async move { upstream.probe().await.map_err(|error| error.to_string()) }.boxed()
        };
        let serve = move |transport, gate, caller| {
            let upstream = upstream.clone();
            async move { upstream.serve(transport, gate, &caller).await }.boxed()
        };
        Self::new(
            handle,
            ServiceType::Mcp,
            name,
            Handler::Mcp(Box::new(serve)),
            Some(Box::new(probe)),
        )
    }

    fn new(
        handle: Handle,
        kind: ServiceType,
        name: &str,
        handler: Handler,
        probe: Option<health::Probe>,
    ) -> Self {
        let served = Service::new(kind, name).map(|service| Served::new(service, handler, probe));
        Self { handle, served: served.map_err(Into::into) }
    }

    fn with(mut self, change: impl FnOnce(&mut Served)) -> Self {
        if let Ok(served) = &mut self.served {
            change(served);
        }
        self
    }

    async fn start(self) -> Result<Serving, Error> {
        let serving = Serving { served: Arc::new(self.served?), handle: self.handle };
        let Serving { handle: Handle { inbound, .. }, served } = &serving;
        check_open(&inbound.host)?;
        if inbound.routers.calls_only() {
            return Err(Error::CallsOnly);
        }
        if served.ingress == Some(Ingress::passthrough())
            && matches!(served.handler, Handler::Mcp(_))
        {
            return Err(Error::Invalid(
                "MCP tools cannot be public as passthrough, since nothing would check their callers: use edge".into(),
            ));
        }
        // Without the policy, callers would be judged by their tokens alone.
        if !inbound.trust.has_policy() {
            inbound.follower.pull_policy().await?;
        }
        match inbound.trust.check_own_grant(served.service.clone()).await {
            Err(denial) if served.is_announced => return Err(Error::NotGranted(denial)),
            Err(denial) => {
                tracing::warn!(%denial, "callers will refuse this member until the policy changes")
            }
            Ok(()) => {}
        }

        served.check_health().await;

        inbound.services.add(served.clone())?;
        let mut unfinished = Unfinished(Some(&serving));
        inbound.serve_http();
        // Records by type carry no names, so whoever announces must serve the catalog too.
        if matches!(served.handler, Handler::Mcp(_)) || served.is_announced {
            inbound.serve_mcp();
        }
        if served.ingress.is_some() {
            inbound.serve_ingress();
        }
        if served.is_announced {
            inbound.announcer.announce_for(|service| service == Some(&served.service)).await?;
            inbound.watch_health(served.clone());
        }
        check_open(&inbound.host)?;
        inbound.count_services();
        unfinished.0 = None;
        Ok(serving.clone())
    }
}

/// Takes a service away when it is dropped, so that a start or a close that is cut short leaves none.
struct Unfinished<'a>(Option<&'a Serving>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(Serving { handle, served }) = self.0 {
            handle.inbound.services.remove(served);
            handle.inbound.count_services();
            handle.inbound.announcer.ask();
        }
    }
}

impl IntoFuture for Offer {
    type Output = Result<Serving, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Offer").field(&self.served.as_ref().map(|served| &served.service)).finish()
    }
}

/// A service that is being served. Dropping this does not stop it, as long as the member has
/// another handle.
#[derive(Clone)]
pub struct Serving {
    handle: Handle,
    served: Arc<Served>,
}

impl Serving {
    /// What is served.
    pub fn service(&self) -> &Service {
        &self.served.service
    }

    /// The URL under which other members' HTTP clients reach it.
    pub fn url(&self) -> String {
        service_url(self.handle.inbound.host.peer_id(), self.service())
    }

    /// Where callers from outside the mesh reach it: nowhere, unless it is
    /// [`public`](Offer::public) and some router has such a door.
    pub fn public_url(&self) -> Option<String> {
        let base = self
            .handle
            .inbound
            .routers
            .ingress_url()
            .filter(|_| self.served.is_public.load(Ordering::Relaxed))?;
        let service = self.service();
        Some(format!(
            "{base}/{}/{}/{}",
            self.handle.inbound.host.peer_id(),
            service.kind(),
            service.name()
        ))
    }

    /// Waits until it is stopped, or the member leaves the mesh.
    pub async fn closed(&self) {
        self.served.stopped.cancelled().await;
    }

    /// Withdraws its records, and [drains](meshling_a2a_http::Agent::drain) the agent behind it, if
    /// there is one. Then it takes no more requests, and waits up to 5 s for those in progress,
    /// which may go on after that.
    pub async fn close(&self) {
        let _stopped = self.served.stopped.drop_guard_ref();
        let inbound = &self.handle.inbound;
        let draining = self.served.drain();
        let unfinished = Unfinished(Some(self));
        let stopping = async {
            draining.await;
            drop(unfinished);
            self.served.wind_down().await;
        };
        // A record that outlasts this leads to a refusal, until the announcer has withdrawn it.
        let withdrawal = async {
            if self.served.is_announced
                && timeout(LAST_CALL, inbound.announcer.announce()).await.is_err()
            {
                inbound.announcer.ask();
            }
        };
        tokio::join!(biased; stopping, withdrawal);
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Serving").field(self.service()).finish()
    }
}
