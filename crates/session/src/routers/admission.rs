//! Being let in by one router, and staying in.

use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use meshling_authz::{Token, Verified};
use meshling_host::{Connection, Multiaddr, address};
use meshling_identity::PeerId;
use meshling_wire::names::ROUTER_ROLE;

use super::Routers;
use crate::{Error, Peer, RouterStatus, stagger::first_success, sync::Readmit};

/// A router lists every address that it has, and some lead nowhere from here.
const ADDRESS_HEAD_START: Duration = Duration::from_millis(250);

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
            .filter(is_open)
    }

    /// A connection on which `router` has admitted this member, and has proved to be a router.
    pub(crate) async fn admit(&self, router: &Peer) -> Result<Connection, Error> {
        match self.admitted(router.id) {
            Some(connection) => Ok(connection),
            None => self.admissions.get(router.id, is_open, || self.dial_router(router)).await,
        }
    }

    /// Shows the present credential to each router that has seen only an earlier one. Without
    /// this, circuits would start failing a day later, with every connection still open. A
    /// refusal leaves the earlier admission standing, and is tried again at the next upkeep.
    async fn show_credential(&self) {
        let token = self.trust.own_token();
        let outdated: Vec<_> = {
            let state = self.state.lock();
            let outdated = state
                .admitted
                .values()
                .filter(|admitted| admitted.shown != token && is_open(&admitted.connection));
            outdated.map(|admitted| admitted.connection.clone()).collect()
        };
        let greeted = join_all(outdated.iter().map(|connection| self.greet(connection))).await;
        for error in greeted.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "a router did not take the new credential");
        }
    }

    /// Returns how long the reservation lasts. A refusal closes the connection, so that the next
    /// attempt starts from a dial.
    pub(super) async fn reserve(&self, connection: &Connection) -> Result<Duration, Error> {
        let reserved = self.host.reserve(connection).await.inspect_err(|_| connection.close())?;
        let Ok(lifetime) = reserved.expires_at.duration_since(self.trust.member().clock().now())
        else {
            connection.close();
            return Err(meshling_host::Error::RelayRefused(
                "a reservation that has expired; check this machine's clock",
            )
            .into());
        };
        self.change(|state| {
            state
                .admitted
                .entry(connection.peer())
                .and_modify(|admitted| admitted.relay_addresses = reserved.addresses);
        });
        Ok(lifetime)
    }

    async fn dial_router(&self, router: &Peer) -> Result<Connection, Error> {
        let usable = router.addresses.iter().filter(|at| address::has_transport(at));
        let dials = usable.map(|at| self.host.dial(router.id, at)).collect();
        let connection = first_success(dials, ADDRESS_HEAD_START).await.map_err(|failures| {
            // Saying that a transport is missing would hide why a usable address failed.
            let telling = failures.into_iter().min_by_key(|failure| {
                matches!(failure, meshling_host::Error::UnsupportedAddress(_))
            });
            telling.map_or_else(|| Error::Invalid("no address of it is known".into()), Error::from)
        })?;
        // Also when this future is dropped.
        let mut unadmitted = CloseOnDrop(Some(&connection));
        self.greet(&connection).await?;
        unadmitted.0 = None;
        Ok(connection.clone())
    }

    async fn greet(&self, connection: &Connection) -> Result<(), Error> {
        let (peer, shown) = (connection.peer(), self.trust.own_token());
        let router = self.handshakes.authenticate(connection).await?;
        router.require_role(ROUTER_ROLE).map_err(|denial| Error::Untrusted { peer, denial })?;
        self.change(|state| {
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

impl Readmit for Routers {
    fn readmit(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.show_credential())
    }
}

/// A slow router is kept until its connection closes, since the reservation ends with that.
fn is_open(connection: &Connection) -> bool {
    !connection.is_closed()
}

struct CloseOnDrop<'a>(Option<&'a Connection>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|connection| connection.close());
    }
}
