//! Being let in by one router, and staying in.

use std::time::Duration;

use futures::future::join_all;
use meshling_authz::{Token, Verified};
use meshling_host::{Connection, Multiaddr, address};
use meshling_identity::PeerId;
use meshling_wire::names::ROUTER_ROLE;

use super::Routers;
use crate::{Error, Peer, RouterStatus, node::Node};

/// It lasts as long as the connection, and as the token that the router was last shown.
pub(super) struct Admission {
    pub(super) connection: Connection,
    router: Verified,
    shown: Token,
    relay_addresses: Vec<Multiaddr>,
}

impl Admission {
    pub(super) fn status(&self) -> RouterStatus {
        RouterStatus {
            peer_id: self.connection.peer(),
            address: self.connection.address().to_string(),
            roles: self.router.roles().into(),
            relay_addresses: self.relay_addresses.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Routers {
    pub(crate) fn admitted(&self, router: PeerId) -> Option<Connection> {
        self.state
            .lock()
            .admitted
            .get(&router)
            .map(|admitted| admitted.connection.clone())
            .filter(Connection::is_fit)
    }
}

impl Node {
    /// A connection on which `router` has admitted this member, and has proved to be a router.
    pub(crate) async fn admit(&self, router: &Peer) -> Result<Connection, Error> {
        match self.routers.admitted(router.id) {
            Some(connection) => Ok(connection),
            None => {
                self.routers
                    .admissions
                    .get(router.id, Connection::is_fit, || self.dial_router(router))
                    .await
            }
        }
    }

    /// Shows the present credential to each router that has seen only an earlier one. Without
    /// this, circuits would start failing a day later, with every connection still open. A
    /// refusal leaves the earlier admission standing, and is tried again at the next upkeep.
    pub(crate) async fn readmit(&self) {
        let token = self.own_token();
        let outdated: Vec<_> = {
            let state = self.routers.state.lock();
            let outdated = state
                .admitted
                .values()
                .filter(|admitted| admitted.shown != token && admitted.connection.is_fit());
            outdated.map(|admitted| admitted.connection.clone()).collect()
        };
        for failure in join_all(outdated.iter().map(|connection| self.greet(connection))).await {
            failure
                .inspect_err(
                    |error| tracing::warn!(%error, "a router did not take the new credential"),
                )
                .ok();
        }
    }

    /// Returns how long the reservation lasts. A refusal closes the connection, so that the next
    /// attempt starts from a dial.
    pub(super) async fn reserve(&self, connection: &Connection) -> Result<Duration, Error> {
        let reserved = self.host.reserve(connection).await.inspect_err(|_| connection.close())?;
        let Ok(lifetime) = reserved.expires_at.duration_since(self.member.clock().now()) else {
            connection.close();
            return Err(meshling_host::Error::RelayRefused(
                "a reservation that has expired; check this machine's clock",
            )
            .into());
        };
        self.change_routers(|state| {
            state
                .admitted
                .entry(connection.peer())
                .and_modify(|admitted| admitted.relay_addresses = reserved.addresses);
        });
        Ok(lifetime)
    }

    async fn dial_router(&self, router: &Peer) -> Result<Connection, Error> {
        let mut failure = Error::Invalid("no address of it is known".into());
        for at in router.addresses.iter().filter(|at| address::has_transport(at)) {
            match self.host.dial(router.id, at).await {
                Ok(connection) => {
                    // Also when this future is dropped.
                    let mut unadmitted = CloseOnDrop(Some(&connection));
                    self.greet(&connection).await?;
                    unadmitted.0 = None;
                    return Ok(connection.clone());
                }
                // Saying that a transport is missing would hide why the usable address failed.
                Err(meshling_host::Error::UnsupportedAddress(_))
                    if matches!(failure, Error::Connect(_)) => {}
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    async fn greet(&self, connection: &Connection) -> Result<(), Error> {
        let (peer, shown) = (connection.peer(), self.own_token());
        let router = self.authenticate(connection).await?;
        router.require_role(ROUTER_ROLE).map_err(|denial| Error::Untrusted { peer, denial })?;
        self.change_routers(|state| {
            state.admitted.retain(|_, admitted| !admitted.connection.is_closed());
            let earlier =
                state.admitted.remove(&peer).filter(|earlier| earlier.connection == *connection);
            let relay_addresses =
                earlier.map(|earlier| earlier.relay_addresses).unwrap_or_default();
            state.admitted.insert(
                peer,
                Admission { connection: connection.clone(), router, shown, relay_addresses },
            );
        });
        Ok(())
    }
}

struct CloseOnDrop<'a>(Option<&'a Connection>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|connection| connection.close());
    }
}
