//! The mesh as a carrier of MCP: one stream to each provider, shared by all calls with the same handlers.

use std::time::Duration;

use futures::{TryFutureExt, future::BoxFuture};
use meshling_host::Connection;
use meshling_mcp_relay::{
    Carrier, Client, Error as McpError, FramedTransport, Handlers, Seat, Session,
};
use meshling_wire::{
    Service, ServiceType,
    frame::Codec,
    names::{CATALOG_TARGET, MCP_PROTOCOL},
};
use tokio_util::codec::Framed;

use super::{choice::Choices, service_of};
use crate::{Error, Mesh, Peer, Token, handshake::introduce, trust::Vouched};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Service(Service),
    /// Its two spellings are authorized as different services, so the one given is kept.
    Catalog(&'static str),
}

/// What allowed a session to be opened.
#[derive(Clone)]
pub(super) struct Opened {
    connection: Connection,
    vouched: Vouched,
    shown: Token,
}

pub(crate) async fn by_name(mesh: &Mesh, service: &str) -> Result<Client, Error> {
    let target = Target::Service(service_of(ServiceType::Mcp, service)?);
    Provider { mesh: mesh.clone(), peer: None, target, chosen: Choices::default() }
        .into_client()
        .await
}

pub(crate) async fn at_peer(mesh: &Mesh, peer: Peer, service: &str) -> Result<Client, Error> {
    let target = match service {
        "" => Target::Catalog(""),
        CATALOG_TARGET => Target::Catalog(CATALOG_TARGET),
        _ => Target::Service(service_of(ServiceType::Mcp, service)?),
    };
    Provider { mesh: mesh.clone(), peer: Some(peer), target, chosen: Choices::default() }
        .into_client()
        .await
}

#[derive(Debug)]
struct Provider {
    mesh: Mesh,
    /// With none, any that has announced the service.
    peer: Option<Peer>,
    chosen: Choices,
    target: Target,
}

impl Provider {
    /// Boxed, so that it is compiled once and not in every crate that awaits it.
    fn into_client(self) -> BoxFuture<'static, Result<Client, Error>> {
        Box::pin(async move {
            let handlers = match self.target {
                Target::Service(_) => self.mesh.scope.handlers.clone(),
                Target::Catalog(_) => Handlers::default(),
            };
            self.open(&handlers).await?;
            Ok(Client::new(self).with_handlers(handlers))
        })
    }

    async fn open(&self, handlers: &Handlers) -> Result<Session, Error> {
        let Self { mesh, target, .. } = self;
        match (&self.peer, target) {
            (Some(peer), _) => session(mesh, peer, target, handlers).await,
            (None, Target::Service(service)) => {
                mesh.choose(&self.chosen, service, &[], |peer| async move {
                    session(mesh, &peer, target, handlers).await
                })
                .await
            }
            (None, Target::Catalog(_)) => Err(Error::Invalid("a catalog is one peer's".into())),
        }
    }
}

impl Carrier for Provider {
    fn session(&self) -> BoxFuture<'_, Result<Session, McpError>> {
        self.session_for(Handlers::none())
    }

    fn session_for<'a>(
        &'a self,
        handlers: &'a Handlers,
    ) -> BoxFuture<'a, Result<Session, McpError>> {
        Box::pin(async { self.open(handlers).await.map_err(as_carrier_error) })
    }

    fn is_mendable(&self, refusal: &McpError) -> bool {
        self.peer.is_none() && refusal.is_stopped()
    }

    fn observe(&self, took: Duration, failure: Option<&McpError>) {
        if let Target::Service(service) = &self.target {
            self.mesh.node().metrics.called(service, took, failure.map(McpError::outcome));
        }
    }
}

/// The open session with `peer` while everything that allowed it still holds, or else a new one.
async fn session(
    mesh: &Mesh,
    peer: &Peer,
    target: &Target,
    handlers: &Handlers,
) -> Result<Session, Error> {
    let node = mesh.node();
    node.check_open()?;
    let is_usable = |open: &Opened| {
        open.connection.is_fit()
            && open.shown == mesh.token()
            && node.trust.still_holds(&open.vouched)
    };
    let open = async || {
        let (name, service) = match target {
            Target::Service(service) => (service.to_string(), Some(service)),
            Target::Catalog(spelling) => ((*spelling).to_owned(), None),
        };
        let shown = mesh.token();
        let introduced = node.on_connection(peer, |connection| {
            let (shown, name) = (&shown, &name);
            async move { Ok((introduce(&connection, MCP_PROTOCOL, shown, name).await?, connection)) }
            });
        let ((token, stream), connection) = introduced.await?;
        let vouched = node.vouch(token, peer.id, service, &mesh.scope).await?;
        let limit = node.tuning.message_limit;
        let frames = Framed::new(stream.detecting_resets(), Codec::new(limit));
        let transport = FramedTransport::new(frames).with_message_limit(limit);
        let session = Session::builder()
            .handlers(handlers)
            .start_limit(node.tuning.start_limit)
            .over_frames(transport);
        Ok((session.await?, Opened { connection, vouched, shown }))
    };
    let key = (peer.id, target.clone(), mesh.scope.required.clone(), handlers.id());
    let sessions = mesh.scope.sessions(&node.providers);
    let opened = sessions.get(key, Seat::Personal, is_usable, || open().map_err(as_carrier_error));
    opened.await.map_err(from_carrier_error)
}

/// The error that [`as_carrier_error`] was given.
fn from_carrier_error(error: McpError) -> Error {
    match &error {
        McpError::Carrier(carried) => carried.downcast_ref().cloned().unwrap_or(Error::Mcp(error)),
        _ => Error::Mcp(error),
    }
}

fn as_carrier_error(error: Error) -> McpError {
    match error {
        Error::Mcp(error) => error,
        other => McpError::Carrier(other.into()),
    }
}
