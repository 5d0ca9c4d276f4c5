use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use futures::{FutureExt, future::BoxFuture};
use meshling_a2a_http::{CARD_PATH, IntoBackend};
use meshling_mcp_relay::Upstream;
use meshling_wire::{Service, ServiceType, path::service_url};
use rmcp::ServerHandler;

use super::{Handler, Ingress, Served, health, http::CALLER_HEADERS, work::LAST_CALL};
use crate::{Error, Mesh};

/// A service that is not being served yet. Await it to start.
#[must_use = "nothing is served until this is awaited"]
pub struct Offer {
    mesh: Mesh,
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

    /// Announces an agent or a model, and has routers let callers from outside the mesh reach it
    /// at [`Serving::public_url`]. The policy must allow that.
    pub fn public(self, ingress: Ingress) -> Self {
        self.announce().with(|served| served.ingress = Some(ingress))
    }

    pub(crate) fn http<Kind>(
        mesh: &Mesh,
        kind: ServiceType,
        name: &str,
        backend: impl IntoBackend<Kind>,
    ) -> Self {
        let backend = match backend.into_backend() {
            Ok(backend) => backend,
            Err(error) => {
                return Self { mesh: mesh.clone(), served: Err(Error::Invalid(error.to_string())) };
            }
        };
        let path = if kind == ServiceType::A2a { CARD_PATH } else { "/v1/models" };
        let probe = backend.url().map(|_| health::of_backend(backend.clone(), path));
        Self::new(mesh, kind, name, Handler::Http(backend), probe)
    }

    pub(crate) fn mcp(mesh: &Mesh, name: &str, handler: impl ServerHandler + Clone) -> Self {
        let serve = move |transport, gate, _| {
            meshling_mcp_relay::serve(handler.clone(), transport, gate).boxed()
        };
        Self::new(mesh, ServiceType::Mcp, name, Handler::Mcp(Box::new(serve)), None)
    }

    pub(crate) fn upstream(mesh: &Mesh, name: &str, upstream: Upstream) -> Self {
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
            mesh,
            ServiceType::Mcp,
            name,
            Handler::Mcp(Box::new(serve)),
            Some(Box::new(probe)),
        )
    }

    fn new(
        mesh: &Mesh,
        kind: ServiceType,
        name: &str,
        handler: Handler,
        probe: Option<health::Probe>,
    ) -> Self {
        let served = Service::new(kind, name).map(|service| Served::new(service, handler, probe));
        Self { mesh: mesh.clone(), served: served.map_err(Into::into) }
    }

    fn with(mut self, change: impl FnOnce(&mut Served)) -> Self {
        self.served.as_mut().map(change).ok();
        self
    }

    async fn start(self) -> Result<Serving, Error> {
        let serving = Serving { served: Arc::new(self.served?), mesh: self.mesh };
        let (node, served) = (serving.mesh.node(), &serving.served);
        node.check_open()?;
        if node.calls_only {
            return Err(Error::CallsOnly);
        }
        if served.ingress.is_some() && matches!(served.handler, Handler::Mcp(_)) {
            return Err(Error::Invalid(
                "an agent or a model can be public, but MCP tools cannot".into(),
            ));
        }
        // Without the policy, callers would be judged by their tokens alone.
        if !node.trust.has_policy() {
            node.pull_policy().await?;
        }
        match node.trust.check_own_grant(served.service.clone()).await {
            Err(denial) if served.is_announced => return Err(Error::NotGranted(denial)),
            Err(denial) => {
                tracing::warn!(%denial, "callers will refuse this member until the policy changes")
            }
            Ok(()) => {}
        }

        served.check_health().await;

        node.services.add(served.clone())?;
        let mut unfinished = Unfinished(Some(&serving));
        if matches!(served.handler, Handler::Http(_)) {
            node.serve_http();
        }
        // Records by type carry no names, so whoever announces must serve the catalog too.
        if matches!(served.handler, Handler::Mcp(_)) || served.is_announced {
            node.serve_mcp();
        }
        if served.ingress.is_some() {
            node.serve_ingress();
        }
        if served.is_announced {
            node.announce_for(|service| service == Some(&served.service)).await?;
            node.watch_health(served.clone());
        }
        node.check_open()?;
        node.set_gauges();
        unfinished.0 = None;
        Ok(serving.clone())
    }
}

/// Takes back an offer that fails or is dropped, which would otherwise serve on with no handle.
struct Unfinished<'a>(Option<&'a Serving>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(Serving { mesh, served }) = self.0 {
            mesh.node().services.remove(served);
            mesh.node().announcer.ask();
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
    mesh: Mesh,
    served: Arc<Served>,
}

impl Serving {
    /// What is served.
    pub fn service(&self) -> &Service {
        &self.served.service
    }

    /// The URL under which other members' HTTP clients reach it.
    pub fn url(&self) -> String {
        service_url(self.mesh.peer_id(), self.service())
    }

    /// Where callers from outside the mesh reach it: nowhere, unless it is
    /// [`public`](Offer::public) and some router has such a door.
    pub fn public_url(&self) -> Option<String> {
        let base = self
            .mesh
            .node()
            .routers
            .ingress_url()
            .filter(|_| self.served.is_public.load(Ordering::Relaxed))?;
        let service = self.service();
        Some(format!("{base}/{}/{}/{}", self.mesh.peer_id(), service.kind(), service.name()))
    }

    /// Waits until it is stopped, or the member leaves the mesh.
    pub async fn closed(&self) {
        self.served.stopped.cancelled().await;
    }

    /// Takes no more requests, withdraws its records, and waits up to 5 s for the requests in
    /// progress, which may go on after that.
    pub async fn close(&self) {
        let (node, _stopped) = (self.mesh.node(), self.served.stopped.drop_guard_ref());
        node.services.remove(&self.served);
        node.set_gauges();
        // A record that outlasts this leads to a refusal, until the announcer has withdrawn it.
        let withdrawal = async {
            if self.served.is_announced
                && tokio::time::timeout(LAST_CALL, node.announce()).await.is_err()
            {
                node.announcer.ask();
            }
        };
        tokio::join!(withdrawal, self.served.wind_down());
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Serving").field(self.service()).finish()
    }
}
