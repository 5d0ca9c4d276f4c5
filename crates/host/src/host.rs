use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all, select_ok};
use libp2p_core::{Multiaddr, muxing::SubstreamBox};
use libp2p_identity::Keypair;
use meshling_identity::{Identity, PeerId};
use meshling_runtime::{
    spawn,
    time::{sleep, timeout},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Connection, Error, Options, Stream, address,
    connections::Connections,
    error::within,
    identify, ping,
    relay::Meter,
    transport::{Dialer, Endpoint, Listener, Pipe},
    upgrade::{Side, Upgraded, Upgrader},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
const NEGOTIATION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PENDING_INBOUND: usize = 1024;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

type StreamHandler = Arc<dyn Fn(Connection, Stream) -> BoxFuture<'static, ()> + Send + Sync>;

/// One libp2p peer. Clones share it, and it runs until [`close`](Self::close) or
/// [`abort`](Self::abort).
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    identity: Identity,
    options: Options,
    dialer: Dialer,
    upgrader: Upgrader,
    #[cfg(feature = "quic")]
    quic: crate::quic::Quic,
    hooks: RwLock<Hooks>,
    connections: Mutex<Connections>,
    listening: Mutex<Vec<Multiaddr>>,
    pending_inbound: Arc<Semaphore>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Default)]
struct Hooks {
    protocols: HashMap<&'static str, StreamHandler>,
    gate: Option<Arc<dyn Fn(PeerId) -> bool + Send + Sync>>,
    on_connection: Option<Arc<dyn Fn(Connection) + Send + Sync>>,
}

impl Host {
    /// A host that listens on nothing, and serves only identify and ping.
    pub fn new(identity: &Identity, options: Options) -> Result<Self, Error> {
        let keypair = Keypair::from_protobuf_encoding(&identity.to_bytes())
            .map_err(Error::failed("load the key"))?;
        let host = Self(Arc::new(Shared {
            identity: identity.clone(),
            dialer: Dialer::new(&options),
            upgrader: Upgrader::new(&keypair, &options)?,
            #[cfg(feature = "quic")]
            quic: crate::quic::Quic::new(&keypair, options.hole_punching)?,
            hooks: RwLock::default(),
            connections: Mutex::default(),
            listening: Mutex::default(),
            pending_inbound: Arc::new(Semaphore::new(MAX_PENDING_INBOUND)),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            options,
        }));
        identify::serve(&host);
        ping::serve(&host);
        #[cfg(feature = "quic")]
        crate::quic::serve_hole_punching(&host);
        Ok(host)
    }

    /// This host's name.
    pub fn peer_id(&self) -> PeerId {
        self.0.identity.peer_id()
    }

    /// Runs `handler`, in a task of its own, for each stream that a peer opens with `protocol`.
    pub fn handle<F>(
        &self,
        protocol: &'static str,
        handler: impl Fn(Connection, Stream) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let handler: StreamHandler =
            Arc::new(move |connection, stream| Box::pin(handler(connection, stream)));
        self.hook(|hooks| drop(hooks.protocols.insert(protocol, handler)));
    }

    /// Keeps out, in both directions, every peer that `allows` does not.
    pub fn gate(&self, allows: impl Fn(PeerId) -> bool + Send + Sync + 'static) {
        self.hook(|hooks| hooks.gate = Some(Arc::new(allows)));
    }

    /// Tells `observer` of each new connection, whichever side made it.
    pub fn on_connection(&self, observer: impl Fn(Connection) + Send + Sync + 'static) {
        self.hook(|hooks| hooks.on_connection = Some(Arc::new(observer)));
    }

    /// Listens on an address, and returns it with its port and this peer's ID.
    pub async fn listen(&self, address: &Multiaddr) -> Result<Multiaddr, Error> {
        let bound = self.bind(address).await?;
        self.0.listening.lock().push(bound.clone());
        Ok(address::with_peer(bound.clone(), self.peer_id()).unwrap_or(bound))
    }

    async fn bind(&self, address: &Multiaddr) -> Result<Multiaddr, Error> {
        #[cfg(feature = "quic")]
        if let Some(local) = crate::quic::socket_address(address) {
            return self.listen_quic(local);
        }
        let (listener, bound) = Listener::bind(address).await?;
        let host = self.clone();
        self.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((remote, pipe)) => host.accept(remote, None, pipe),
                    Err(error) => {
                        tracing::warn!(%error, "could not accept a connection");
                        sleep(ACCEPT_BACKOFF).await;
                    }
                }
            }
        });
        Ok(bound)
    }

    /// The addresses that this host listens on, without its peer ID.
    pub fn listen_addresses(&self) -> Vec<Multiaddr> {
        self.0.listening.lock().clone()
    }

    /// Makes a new connection to `peer` at a direct address.
    pub async fn dial(&self, peer: PeerId, address: &Multiaddr) -> Result<Connection, Error> {
        self.check_gate(peer)?;
        let attempts = self.0.dialer.expand(peer, address).await?.into_iter().map(|resolved| {
            Box::pin(async move {
                self.dial_over(peer, address.clone(), None, self.connect(&resolved)).await
            })
        });
        Ok(select_ok(attempts).await?.0)
    }

    /// A connection to `peer` that is fit for new streams: a direct one if there is one, and the
    /// newest of its kind.
    pub fn connection(&self, peer: PeerId) -> Option<Connection> {
        let connections = self.0.connections.lock();
        connections
            .with(peer)
            .iter()
            .filter(|open| open.is_fit())
            .max_by_key(|open| !open.is_relayed())
            .cloned()
    }

    /// Closes every connection to `peer`.
    pub fn disconnect(&self, peer: PeerId) {
        self.0.connections.lock().with(peer).iter().for_each(Connection::close);
    }

    /// Keeps new streams off the circuits that run through `relay`, which is about to go.
    pub fn retire_circuits(&self, relay: PeerId) {
        self.connections()
            .iter()
            .filter(|open| open.runs_through(relay))
            .for_each(Connection::retire);
    }

    /// Every connection, to every peer.
    pub fn connections(&self) -> Vec<Connection> {
        self.0.connections.lock().by_peer().flatten().cloned().collect()
    }

    /// How many peers it has an open connection to.
    pub fn peer_count(&self) -> usize {
        self.0
            .connections
            .lock()
            .by_peer()
            .filter(|all| !all.iter().all(Connection::is_closed))
            .count()
    }

    /// Runs `work` until it ends or the host stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed, so that the wrappers do not each hold a copy of a large future.
        let work = self.0.stop.clone().run_until_cancelled_owned(Box::pin(work));
        spawn(self.0.tasks.track_future(work));
    }

    /// Waits until the host has been told to stop.
    pub async fn stopped(&self) {
        self.0.stop.cancelled().await;
    }

    /// Whether the host has been told to stop.
    pub fn is_stopped(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Flushes and closes every connection, and waits for every task.
    pub async fn close(&self) {
        // Circuits first, while the connections that carry them still can.
        let all = self.connections();
        let circuits = all.iter().filter(|connection| connection.is_relayed());
        join_all(circuits.inspect(|circuit| circuit.close()).map(Connection::flushed)).await;
        self.abort();
        self.0.tasks.wait().await;
        #[cfg(feature = "quic")]
        self.0.quic.settle().await;
    }

    /// Tells every task to stop, and does not wait.
    pub fn abort(&self) {
        self.0.stop.cancel();
        self.0.tasks.close();
        // Hooks hold clones of this host. They are dropped once the lock is free.
        let hooks = std::mem::take(&mut *self.0.hooks.write());
        drop(hooks);
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub(crate) fn protocols(&self) -> Vec<String> {
        self.0.hooks.read().protocols.keys().map(ToString::to_string).collect()
    }

    #[cfg(feature = "quic")]
    pub(crate) fn quic(&self) -> &crate::quic::Quic {
        &self.0.quic
    }

    pub(crate) async fn upgrade(&self, pipe: Box<dyn Pipe>, side: Side) -> Result<Upgraded, Error> {
        self.0.upgrader.upgrade(pipe, side).await
    }

    /// Boxed, or every crate that awaits it would compile it again.
    fn connect<'a>(&'a self, address: &'a Multiaddr) -> BoxFuture<'a, Result<Upgraded, Error>> {
        Box::pin(async move {
            let endpoint = Endpoint::parse(address)?;
            #[cfg(feature = "quic")]
            if endpoint.is_quic() {
                return self.0.dialer.race(&endpoint, |remote| self.dial_quic(remote)).await;
            }
            self.upgrade(self.0.dialer.dial(&endpoint).await?, Side::Dialer).await
        })
    }

    pub(crate) async fn dial_over(
        &self,
        expected: PeerId,
        address: Multiaddr,
        meter: Option<Meter>,
        upgrade: impl Future<Output = Result<Upgraded, Error>>,
    ) -> Result<Connection, Error> {
        self.check_gate(expected)?;
        match within(DIAL_TIMEOUT, "connect", Box::pin(upgrade)).await? {
            Upgraded { peer: found, .. } if found != expected => {
                Err(Error::WrongPeer { expected, found })
            }
            upgraded => self.adopt(upgraded, address, meter, Side::Dialer),
        }
    }

    pub(crate) fn accept(
        &self,
        remote: Multiaddr,
        meter: Option<Meter>,
        pipe: impl Future<Output = Result<Box<dyn Pipe>, Error>> + Send + 'static,
    ) {
        let host = self.clone();
        self.accept_upgraded(remote, meter, async move {
            host.upgrade(pipe.await?, Side::Listener).await
        });
    }

    pub(crate) fn accept_upgraded(
        &self,
        remote: Multiaddr,
        meter: Option<Meter>,
        upgrade: impl Future<Output = Result<Upgraded, Error>> + Send + 'static,
    ) {
        let Ok(pending) = self.0.pending_inbound.clone().try_acquire_owned() else {
            return tracing::warn!(%remote, "refused a connection past the limit of {MAX_PENDING_INBOUND} handshakes");
        };
        let host = self.clone();
        self.spawn(async move {
            let upgraded = within(DIAL_TIMEOUT, "accept", upgrade).await;
            drop(pending);
            match upgraded
                .and_then(|upgraded| host.adopt(upgraded, remote.clone(), meter, Side::Listener))
            {
                #[cfg(feature = "quic")]
                Ok(circuit) if circuit.is_relayed() => host.punch_hole(&circuit).await,
                Ok(_) => {}
                Err(error) => tracing::debug!(%remote, %error, "an inbound connection failed"),
            }
        });
    }

    fn adopt(
        &self,
        upgraded: Upgraded,
        address: Multiaddr,
        meter: Option<Meter>,
        side: Side,
    ) -> Result<Connection, Error> {
        let peer = upgraded.peer;
        self.check_gate(peer)?;
        let address = address::with_peer(address.clone(), peer).unwrap_or(address);
        let host = self.clone();
        let accept =
            move |connection: &Connection, raw, slot| host.dispatch(connection.clone(), raw, slot);
        let closing = self.0.stop.child_token();
        let (connection, task) =
            Connection::new(upgraded, address, meter, &self.0.options, closing, accept);
        {
            let mut connections = self.0.connections.lock();
            if side == Side::Listener {
                connections.admit(&connection, self.0.options.max_inbound_connections)?;
            }
            // A relay allows each peer only so many circuits.
            for worn in connections.with(peer).iter().filter(|older| older.is_worn()) {
                self.spawn(worn.clone().close_when_idle());
            }
            connections.add(connection.clone());
        }

        let (host, ended) = (self.clone(), connection.clone());
        spawn(self.0.tasks.track_future(async move {
            task.await;
            host.0.connections.lock().remove(&ended);
        }));
        // Again, in case the gate closed too late to find this connection in the table.
        self.check_gate(peer).inspect_err(|_| connection.close())?;
        let observer = self.0.hooks.read().on_connection.clone();
        if let Some(observer) = observer {
            observer(connection.clone());
        }
        Ok(connection)
    }

    fn dispatch(&self, connection: Connection, raw: SubstreamBox, slot: OwnedSemaphorePermit) {
        let host = self.clone();
        self.spawn(async move {
            let selection = multistream_select::listener_select_proto(raw, host.protocols());
            let Ok(Ok((protocol, io))) = timeout(NEGOTIATION_TIMEOUT, selection).await else {
                return;
            };
            let handler = host.0.hooks.read().protocols.get(protocol.as_str()).cloned();
            if let Some(handler) = handler {
                let stream = connection.stream(io, slot);
                handler(connection, stream).await;
            }
        });
    }

    fn check_gate(&self, peer: PeerId) -> Result<(), Error> {
        let gate = self.0.hooks.read().gate.clone();
        match gate {
            _ if self.is_stopped() => Err(Error::Closed),
            Some(allows) if !allows(peer) => Err(Error::Gated(peer)),
            _ => Ok(()),
        }
    }

    fn hook(&self, install: impl FnOnce(&mut Hooks)) {
        let mut hooks = self.0.hooks.write();
        if !self.is_stopped() {
            install(&mut hooks);
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.peer_id()).finish()
    }
}
