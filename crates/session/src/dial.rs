//! Getting a connection to a peer.

use std::time::Duration;

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use meshling_host::{Connection, Multiaddr, address};
use meshling_identity::PeerId;

use crate::{Error, Peer, node::Node};

const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// One way to a peer.
enum Way {
    Direct(Multiaddr),
    /// Through a router, which is joined first if need be.
    Through(Peer),
}

impl Node {
    /// An open connection if there is one, and otherwise a new one that concurrent callers share.
    pub(crate) async fn connect(&self, peer: &Peer) -> Result<Connection, Error> {
        self.check_open()?;
        self.trust
            .check_ban(peer.id)
            .map_err(|denial| Error::Untrusted { peer: peer.id, denial })?;
        if peer.id == self.member.peer_id() {
            return Err(Error::Invalid("a member cannot call itself over the mesh".into()));
        }
        match self.host.connection(peer.id) {
            Some(open) => Ok(open),
            None => self.dials.get(peer.id, Connection::is_fit, || self.dial(peer)).await,
        }
    }

    /// Runs `step`, which must be safe to repeat, on a connection to `peer`. A connection that
    /// turns out to have just closed is replaced, once.
    pub(crate) async fn on_connection<T, F>(
        &self,
        peer: &Peer,
        step: impl Fn(Connection) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let first = step(self.connect(peer).await?).await;
        if !matches!(first, Err(Error::Connect(meshling_host::Error::Closed))) {
            return first;
        }
        step(self.connect(peer).await?).await
    }

    /// Closes the direct connections that have gone silent, routers' included, so that they are
    /// dialed again. A circuit ends with the connections that carry it.
    pub(crate) async fn check_connections(&self) {
        let direct =
            self.host.connections().into_iter().filter(|connection| !connection.is_relayed());
        let checks = direct.map(|connection| async move {
            if !connection.is_alive(PING_TIMEOUT).await {
                connection.close();
            }
        });
        futures::future::join_all(checks).await;
    }

    async fn dial(&self, peer: &Peer) -> Result<Connection, Error> {
        let mut attempts = Vec::new();
        let (direct, relays) = ways(peer.addresses.iter());
        let connection = if peer.is_exact {
            self.race(
                peer.id,
                direct.into_iter().chain(relays.into_iter().map(Way::Through)),
                &mut attempts,
            )
            .await
        } else {
            self.search(peer, direct, &mut attempts).await
        };
        self.check_open()?;
        connection.ok_or(Error::Unreachable { peer: peer.id, attempts })
    }

    /// First what is at hand. Then what the directory knows, and routers that are not yet joined.
    async fn search(
        &self,
        peer: &Peer,
        direct: Vec<Way>,
        attempts: &mut Vec<(String, Error)>,
    ) -> Option<Connection> {
        let joined: Vec<PeerId> = self.routers.connections().iter().map(Connection::peer).collect();
        let at_hand =
            direct.into_iter().chain(joined.iter().map(|&router| Way::Through(router.into())));
        if let Some(connection) = self.race(peer.id, at_hand, attempts).await {
            return Some(connection);
        }

        let found = self
            .find_peer(peer.id)
            .await
            .ok()
            .flatten()
            .map(|found| found.addresses)
            .unwrap_or_default();
        let (direct, _) = ways(found.iter().filter(|address| !peer.addresses.contains(address)));
        let (_, relays) = ways(found.iter().chain(&peer.addresses));
        // A record may name an address that its router has left. The catalog knows better.
        let mut routers = self.routers.listed();
        let unlisted: Vec<_> = relays
            .into_iter()
            .filter(|relay| routers.iter().all(|listed| listed.id != relay.id))
            .collect();
        routers.extend(unlisted);
        routers.retain(|router| !joined.contains(&router.id));
        self.race(
            peer.id,
            direct.into_iter().chain(routers.into_iter().map(Way::Through)),
            attempts,
        )
        .await
    }

    /// Tries all at once. Dropping the losers resets their circuits.
    async fn race(
        &self,
        peer: PeerId,
        ways: impl Iterator<Item = Way>,
        attempts: &mut Vec<(String, Error)>,
    ) -> Option<Connection> {
        let mut racing = FuturesUnordered::<BoxFuture<'_, _>>::new();
        for way in ways {
            racing.push(match way {
                Way::Direct(at) => Box::pin(async move {
                    self.host.dial(peer, &at).await.map_err(|error| (at.to_string(), error.into()))
                }),
                Way::Through(router) => Box::pin(async move {
                    let circuit = async {
                        Ok(self.host.dial_through(&self.admit(&router).await?, peer).await?)
                    };
                    circuit.await.map_err(|error| (format!("through {}", router.id), error))
                }),
            });
        }
        while let Some(attempt) = racing.next().await {
            match attempt {
                Ok(connection) => return Some(connection),
                Err(failure) => attempts.push(failure),
            }
        }
        None
    }
}

/// The direct addresses, and the routers that the circuit addresses name.
fn ways<'a>(addresses: impl Iterator<Item = &'a Multiaddr>) -> (Vec<Way>, Vec<Peer>) {
    let (mut direct, mut relays) = (Vec::new(), Vec::new());
    for at in addresses {
        match address::relay_of(at) {
            None => direct.push(Way::Direct(at.clone())),
            Some(relay) => relays.extend(address::peer_of(&relay).map(|id| Peer {
                id,
                addresses: vec![relay],
                is_exact: false,
            })),
        }
    }
    (direct, Peer::merged(relays))
}
