use std::{fmt, sync::Arc};

use futures::future::BoxFuture;
use meshling_a2a_http::IntoBackend;
use meshling_wire::{Service, ServiceType, path::service_url};
use rmcp::ServerHandler;
use tokio_util::sync::CancellationToken;

use super::{Handler, Served};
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
        Self { served: self.served.map(|served| Served { is_announced: true, ..served }), ..self }
    }

    /// What the catalog says of it.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self {
            served: self.served.map(|served| Served { description: description.into(), ..served }),
            ..self
        }
    }

    pub(crate) fn http<Kind>(
        mesh: &Mesh,
        kind: ServiceType,
        name: &str,
        backend: impl IntoBackend<Kind>,
    ) -> Self {
        let backend = backend.into_backend().map_err(|error| Error::Invalid(error.to_string()));
        Self::new(mesh, kind, name, backend.map(Handler::Http))
    }

    pub(crate) fn mcp(mesh: &Mesh, name: &str, handler: impl ServerHandler + Clone) -> Self {
        let serve = move |transport, gate| {
            Box::pin(meshling_mcp_relay::serve(handler.clone(), transport, gate)) as _
        };
        Self::new(mesh, ServiceType::Mcp, name, Ok(Handler::Mcp(Box::new(serve))))
    }

    fn new(mesh: &Mesh, kind: ServiceType, name: &str, handler: Result<Handler, Error>) -> Self {
        let served = handler.and_then(|handler| {
            let (service, stopped) = (Service::new(kind, name)?, CancellationToken::new());
            Ok(Served {
                service,
                description: String::new(),
                is_announced: false,
                handler,
                stopped,
            })
        });
        Self { mesh: mesh.clone(), served }
    }

    async fn start(self) -> Result<Serving, Error> {
        let serving = Serving { served: Arc::new(self.served?), mesh: self.mesh };
        let (node, served) = (serving.mesh.node(), &serving.served);
        node.check_open()?;
        if node.calls_only {
            return Err(Error::CallsOnly);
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

        node.services.add(served.clone())?;
        let mut unfinished = Unfinished(Some(&serving));
        if matches!(served.handler, Handler::Http(_)) {
            node.serve_http();
        }
        // Records by type carry no names, so whoever announces must serve the catalog too.
        if matches!(served.handler, Handler::Mcp(_)) || served.is_announced {
            node.serve_mcp();
        }
        let announced = if served.is_announced {
            node.announce_for(|service| service == Some(&served.service)).await
        } else {
            Ok(())
        };
        announced.and(node.check_open())?;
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

    /// Waits until it is stopped, or the member leaves the mesh.
    pub async fn closed(&self) {
        self.served.stopped.cancelled().await;
    }

    /// Takes no more requests, ends its MCP sessions and withdraws its records. HTTP requests in
    /// progress may finish.
    pub async fn stop(&self) {
        let node = self.mesh.node();
        node.services.remove(&self.served);
        if self.served.is_announced {
            // A failure leaves a record that lapses by itself, and that leads to a refusal.
            node.announce().await.ok();
        }
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Serving").field(self.service()).finish()
    }
}
