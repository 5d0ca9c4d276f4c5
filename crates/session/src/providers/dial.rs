//! Getting a connection to a peer.

use std::{num::NonZeroUsize, sync::Arc};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use meshling_host::{Connection, Host, Multiaddr, address};
use meshling_identity::PeerId;

use crate::{
    Error, Peer,
    directory::Directory,
    error::{Flights, check_open},
    routers::Routers,
    trust::Trust,
};

const CONCURRENT_DIALS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct Dialer {
    host: Host,
    trust: Arc<Trust>,
    routers: Arc<Routers>,
    directory: Arc<Directory>,
    dials: Flights<PeerId, Connection>,
}

/// One way to a peer.
enum Way {
    Direct(Multiaddr),
    /// Through a router, which is joined first if need be.
    Through(Peer),
}

impl Dialer {
    pub(crate) fn new(
        host: Host,
        trust: Arc<Trust>,
        routers: Arc<Routers>,
        directory: Arc<Directory>,
    ) -> Self {
        Self { host, trust, routers, directory, dials: Flights::new(CONCURRENT_DIALS) }
    }

    /// An open connection if there is one, and otherwise a new one that concurrent callers share.
    pub(super) async fn connect(&self, peer: &Peer) -> Result<Connection, Error> {
        check_open(&self.host)?;
        self.trust
            .check_ban(peer.id)
            .map_err(|denial| Error::Untrusted { peer: peer.id, denial })?;
        if peer.id == self.host.peer_id() {
            return Err(Error::Invalid("a member cannot call itself over the mesh".into()));
        }
        match self.host.connection(peer.id) {
            Some(open) => Ok(open),
            None => self.dials.get(peer.id, Connection::is_fit, || self.dial(peer)).await,
        }
    }

    /// Runs `step`, which must be safe to repeat, on a connection to `peer`. A connection that
    /// turns out to have just closed is replaced, once.
    pub(super) async fn on_connection<T, F>(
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
            let found = self.search(peer, direct, &mut attempts).await;
            attempts.iter_mut().for_each(|attempt| self.withhold_foreign_words(attempt));
            found
        };
        check_open(&self.host)?;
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
            .directory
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

    /// A record's addresses are its unverified writer's words, and a model may read the error. So
    /// the failures that quote one are in the log, and not in the error.
    fn withhold_foreign_words(&self, (way, error): &mut (String, Error)) {
        let is_listed = |router: &Peer| *way == through(router);
        if !self.routers.listed().iter().any(is_listed) && !is_ip_address(way) {
            tracing::debug!(way, %error, "could not reach a peer");
            *way = "an address in its record".into();
            *error = Error::Invalid("it could not be reached there".into());
        }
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
                        Ok(self
                            .host
                            .dial_through(&self.routers.admit(&router).await?, peer)
                            .await?)
                    };
                    circuit.await.map_err(|error| (through(&router), error))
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

fn through(router: &Peer) -> String {
    format!("through {}", router.id)
}

/// Whether `text` is such as `/ip4/10.0.0.1/tcp/5001/p2p/<peer ID>`, which has no room for words.
fn is_ip_address(text: &str) -> bool {
    text.parse::<Multiaddr>().is_ok_and(|address| {
        let is_plain = |name| matches!(name, "ip4" | "ip6" | "tcp" | "udp" | "quic-v1" | "p2p");
        address.protocol_stack().all(is_plain)
    })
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
