use std::{
    fmt,
    future::{pending, poll_fn},
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use libp2p_core::{
    Multiaddr,
    muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox},
};
use meshling_identity::PeerId;
use meshling_runtime::time::timeout;
use multistream_select::{Negotiated, Version, dialer_select_proto};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Options, Stream, address, error::within, liveness, relay::Meter, upgrade::Upgraded,
};

/// The most streams that one side may have open.
pub(crate) const MAX_STREAMS: usize = 2000;
/// As many as a router allows one peer.
const MAX_CIRCUITS: usize = 1024;
const CIRCUIT_ROOM: &str = "find room under the limit of 1024 circuits through one router";
/// Long enough for idle circuits to close.
const CIRCUIT_PATIENCE: Duration = Duration::from_secs(4);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

type Opening = oneshot::Sender<SubstreamBox>;

/// An authenticated connection to one peer. Clones share it, and it stays open until one side
/// closes it, or the peer [falls silent](Options::silence_limit).
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    peer: PeerId,
    address: Multiaddr,
    is_relayed: bool,
    openings: mpsc::UnboundedSender<Opening>,
    slots: Arc<Semaphore>,
    circuit_slots: Arc<Semaphore>,
    /// Each stream in use holds a receiver.
    in_use: watch::Sender<()>,
    meter: Option<Meter>,
    is_unresponsive: AtomicBool,
    closing: CancellationToken,
}

impl Connection {
    /// The peer at the other end, as the security handshake proved.
    pub fn peer(&self) -> PeerId {
        self.0.peer
    }

    /// Where the other end is, ending in its peer ID.
    pub fn address(&self) -> &Multiaddr {
        &self.0.address
    }

    /// Whether it runs through a relay.
    pub fn is_relayed(&self) -> bool {
        self.0.is_relayed
    }

    /// Opens a stream. At the limit of streams it waits for one to end, for as long as the
    /// caller does.
    pub async fn open(&self, protocol: &'static str) -> Result<Stream, Error> {
        self.open_in(self.take(&self.0.slots).await?, protocol).await
    }

    /// Circuits last, so they have slots of their own, and cannot keep a renewal waiting.
    pub(crate) async fn open_circuit(&self, protocol: &'static str) -> Result<Stream, Error> {
        let slot = within(CIRCUIT_PATIENCE, CIRCUIT_ROOM, self.take(&self.0.circuit_slots)).await?;
        self.open_in(slot, protocol).await
    }

    /// Takes none of the connection's slots, so it never queues.
    pub(crate) async fn open_at_once(&self, protocol: &'static str) -> Result<Stream, Error> {
        self.open_in(self.take(&Semaphore::new(1).into()).await?, protocol).await
    }

    pub(crate) fn has_room_for_a_circuit(&self) -> bool {
        self.0.circuit_slots.available_permits() > 0
    }

    async fn take(&self, slots: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Error> {
        let slot = self.0.closing.run_until_cancelled(slots.clone().acquire_owned()).await;
        slot.and_then(Result::ok).ok_or(Error::Closed)
    }

    async fn open_in(
        &self,
        slot: OwnedSemaphorePermit,
        protocol: &'static str,
    ) -> Result<Stream, Error> {
        within(OPEN_TIMEOUT, "open a stream", async {
            let (opening, opened) = oneshot::channel();
            self.0.openings.send(opening).map_err(|_| Error::Closed)?;
            let raw = opened.await.map_err(|_| Error::Closed)?;
            let selected = dialer_select_proto(raw, [protocol.to_owned()], Version::V1Lazy).await;
            Ok(self.stream(selected.map_err(Error::failed("open a stream"))?.1, slot))
        })
        .await
    }

    /// Starts to close it. What has been written is flushed first.
    pub fn close(&self) {
        self.0.closing.cancel();
    }

    /// Whether it is closed, or closing.
    pub fn is_closed(&self) -> bool {
        self.0.closing.is_cancelled()
    }

    /// Waits until it is closed, or closing.
    pub async fn closed(&self) {
        self.0.closing.cancelled().await;
    }

    /// Whether new streams should use it: it is open, its peer has not been silent for long, and
    /// its relay is not about to cut it.
    pub fn is_fit(&self) -> bool {
        !self.is_closed() && !self.is_worn() && !self.0.is_unresponsive.load(Ordering::Relaxed)
    }

    pub(crate) fn set_unresponsive(&self, is_unresponsive: bool) {
        self.0.is_unresponsive.store(is_unresponsive, Ordering::Relaxed);
    }

    pub(crate) fn retire(&self) {
        self.0.meter.as_ref().inspect(|meter| meter.retire());
    }

    pub(crate) fn is_worn(&self) -> bool {
        self.0.meter.as_ref().is_some_and(Meter::is_worn)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.0.in_use.is_closed()
    }

    pub(crate) fn runs_through(&self, relay: PeerId) -> bool {
        address::relay_of(self.address()).is_some_and(|at| address::peer_of(&at) == Some(relay))
    }

    pub(crate) async fn close_when_idle(self) {
        self.0.closing.run_until_cancelled(self.0.in_use.closed()).await;
        self.close();
    }

    pub(crate) fn stream(
        &self,
        io: Negotiated<SubstreamBox>,
        slot: OwnedSemaphorePermit,
    ) -> Stream {
        Stream::new(io, self.0.meter.clone(), self.0.in_use.subscribe(), slot)
    }

    /// Waits until the last byte has been handed to what carries this connection.
    pub(crate) async fn flushed(&self) {
        self.0.openings.closed().await;
    }

    /// The handle, and the task that moves its bytes and hands each inbound stream to `accept`.
    pub(crate) fn new<A>(
        Upgraded { peer, mut muxer, traffic }: Upgraded,
        address: Multiaddr,
        meter: Option<Meter>,
        options: &Options,
        closing: CancellationToken,
        accept: A,
    ) -> (Self, impl Future<Output = ()> + Send + use<A>)
    where
        A: Fn(&Self, SubstreamBox, OwnedSemaphorePermit) + Send + Sync,
    {
        // The slots bound this queue.
        let (openings, mut requested) = mpsc::unbounded_channel();
        let silence_limit = options.silence_limit;
        let connection = Self(Arc::new(Shared {
            peer,
            is_relayed: address::relay_of(&address).is_some(),
            address,
            openings,
            slots: Arc::new(Semaphore::new(options.max_outbound())),
            circuit_slots: Arc::new(Semaphore::new(MAX_CIRCUITS)),
            in_use: watch::Sender::new(()),
            meter,
            is_unresponsive: AtomicBool::new(false),
            closing,
        }));

        let this = connection.clone();
        let task = async move {
            let inbound_slots = Arc::new(Semaphore::new(MAX_STREAMS));
            let inbound = |raw| match inbound_slots.clone().try_acquire_owned() {
                Ok(slot) => accept(&this, raw, slot),
                Err(_) => {
                    tracing::warn!(%peer, "reset a stream past the limit of {MAX_STREAMS} on one connection")
                }
            };
            let silence = async {
                match &traffic {
                    Some(traffic) => liveness::silence(&this, traffic, silence_limit).await,
                    None => pending().await,
                }
            };
            // Side by side in one future, every wake-up of the muxer would poll the timers too.
            let mut silence = FuturesUnordered::from_iter([silence]);
            tokio::select! {
                error = drive(&mut muxer, &mut requested, inbound) => {
                    tracing::debug!(%peer, %error, "the connection ended");
                }
                _ = silence.next() => {
                    tracing::warn!(%peer, "closed a connection that was silent for {silence_limit:?}");
                }
                () = this.closed() => {
                    timeout(FLUSH_TIMEOUT, poll_fn(|cx| muxer.poll_close_unpin(cx))).await.ok();
                }
            }
            this.close();
        };
        (connection, task)
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(self.address()).finish()
    }
}

async fn drive(
    muxer: &mut StreamMuxerBox,
    requested: &mut mpsc::UnboundedReceiver<Opening>,
    inbound: impl Fn(SubstreamBox),
) -> io::Error {
    let mut next: Option<Opening> = None;
    poll_fn(|cx| {
        loop {
            // First, because this also retires dropped streams, which makes room for new ones.
            match muxer.poll_inbound_unpin(cx) {
                Poll::Ready(Ok(raw)) => {
                    inbound(raw);
                    continue;
                }
                Poll::Ready(Err(error)) => return Poll::Ready(error),
                Poll::Pending => {}
            }
            while next.as_ref().is_none_or(Opening::is_closed) {
                let Poll::Ready(Some(opening)) = requested.poll_recv(cx) else {
                    return Poll::Pending;
                };
                next = Some(opening);
            }
            match std::task::ready!(muxer.poll_outbound_unpin(cx)) {
                Ok(raw) => drop(next.take().map(|opening| opening.send(raw))),
                Err(error) => return Poll::Ready(error),
            }
        }
    })
    .await
}
