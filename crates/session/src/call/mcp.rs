//! The mesh as a carrier of MCP: one stream to each provider, shared by all calls.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use meshling_host::Connection;
use meshling_mcp_relay::{Carrier, Client, FramedTransport, MAX_MESSAGE, Session};
use meshling_wire::{
    DirectoryKey, Service, ServiceType,
    frame::Codec,
    names::{CATALOG_TARGET, MCP_PROTOCOL},
};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio_util::codec::Framed;

use crate::{Error, Mesh, Peer, Token, handshake::introduce, trust::Vouched};

/// The head start that each provider has over the next, so that a dead one costs no more.
const STAGGER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Service(Service),
    /// Its two spellings are authorized as different services, so the one given is kept.
    Catalog(&'static str),
}

#[derive(Clone)]
pub(super) struct Opened {
    session: Session,
    connection: Connection,
    vouched: Vouched,
    shown: Token,
}

pub(crate) async fn by_name(mesh: &Mesh, service: &str) -> Result<Client, Error> {
    let carrier = AnyProvider {
        mesh: mesh.clone(),
        service: mcp_service(service)?,
        current: Mutex::new(None),
    };
    carrier.find().await?;
    Ok(Client::new(carrier))
}

pub(crate) async fn at_peer(mesh: &Mesh, peer: Peer, service: &str) -> Result<Client, Error> {
    let target = match service {
        "" => Target::Catalog(""),
        CATALOG_TARGET => Target::Catalog(CATALOG_TARGET),
        _ => Target::Service(mcp_service(service)?),
    };
    session(mesh, &peer, &target).await?;
    Ok(Client::new(OneProvider { mesh: mesh.clone(), peer, target }))
}

#[derive(Debug)]
struct OneProvider {
    mesh: Mesh,
    peer: Peer,
    target: Target,
}

impl Carrier for OneProvider {
    fn session(&self) -> BoxFuture<'_, Result<Session, meshling_mcp_relay::Error>> {
        Box::pin(async {
            session(&self.mesh, &self.peer, &self.target).await.map_err(as_carrier_error)
        })
    }
}

#[derive(Debug)]
struct AnyProvider {
    mesh: Mesh,
    service: Service,
    current: Mutex<Option<Peer>>,
}

impl Carrier for AnyProvider {
    fn session(&self) -> BoxFuture<'_, Result<Session, meshling_mcp_relay::Error>> {
        Box::pin(async { self.find().await.map_err(as_carrier_error) })
    }
}

impl AnyProvider {
    /// Stays with one provider while it works. Nothing has been asked of any of them yet, so
    /// trying several is safe.
    async fn find(&self) -> Result<Session, Error> {
        let target = &Target::Service(self.service.clone());
        let attempt = |peer: Peer| async move { (session(&self.mesh, &peer, target).await, peer) };
        let current = self.current.lock().clone();
        let mut racing: FuturesUnordered<_> = current.iter().cloned().map(attempt).collect();
        let (mut untried, mut attempts) = (Vec::new(), Vec::new());
        let (mut lookup, mut lookup_result) = (pin!(self.others(current.as_ref())), None);
        // Whether the attempts so far have had their head start.
        let mut is_due = racing.is_empty();
        loop {
            if is_due && let Some(next) = untried.pop() {
                racing.push(attempt(next));
                is_due = false;
            }
            tokio::select! {
                biased;
                Some((result, peer)) = racing.next() => match result {
                    Ok(session) => {
                        *self.current.lock() = Some(peer);
                        return Ok(session);
                    }
                    Err(error) => {
                        attempts.push((peer.id, error));
                        is_due = true;
                    }
                },
                found = &mut lookup, if is_due && lookup_result.is_none() => {
                    lookup_result = Some(found.map(|found| untried = found));
                }
                () = tokio::time::sleep(STAGGER), if !is_due => is_due = true,
                else => break,
            }
        }
        lookup_result.transpose()?;
        Err(match <[_; 1]>::try_from(attempts) {
            Ok([(_, only)]) => only,
            Err(attempts) => Error::NoProvider { service: self.service.clone(), attempts },
        })
    }

    /// The providers besides `current`, the best last: those at hand, and otherwise at random, to
    /// spread the load.
    async fn others(&self, current: Option<&Peer>) -> Result<Vec<Peer>, Error> {
        let node = self.mesh.node();
        let mut found = node.find_providers(&DirectoryKey::service(&self.service)).await?;
        found.retain(|peer| current.is_none_or(|current| current.id != peer.id));
        found.shuffle(&mut rand::rng());
        found.sort_by_key(|peer| node.host.connection(peer.id).is_some());
        Ok(found)
    }
}

/// The open session with `peer` while everything that allowed it still holds, or else a new one.
async fn session(mesh: &Mesh, peer: &Peer, target: &Target) -> Result<Session, Error> {
    let node = mesh.node();
    node.check_open()?;
    let is_usable = |open: &Opened| {
        open.session.is_open()
            && open.connection.is_fit()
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
        let frames = Framed::new(stream.detecting_resets(), Codec::new(MAX_MESSAGE));
        Ok(Opened {
            session: Session::over_frames(FramedTransport::new(frames)).await?,
            connection,
            vouched,
            shown,
        })
    };
    Ok(node
        .providers
        .sessions
        .get((peer.id, target.clone(), mesh.scope.clone()), is_usable, open)
        .await?
        .session)
}

fn mcp_service(text: &str) -> Result<Service, Error> {
    let service: Service = text.parse()?;
    if service.kind() != ServiceType::Mcp {
        return Err(Error::Invalid(format!("{service} is not an MCP service; reach it over HTTP")));
    }
    Ok(service)
}

fn as_carrier_error(error: Error) -> meshling_mcp_relay::Error {
    match error {
        Error::Mcp(error) => error,
        other => meshling_mcp_relay::Error::Carrier(other.into()),
    }
}
