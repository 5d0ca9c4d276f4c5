use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use meshling_identity::PeerId;
use meshling_runtime::time::{Instant, timeout};
use meshling_wire::{
    frame,
    libp2p::{HopMessage, Limit, Reservation, Status, StopMessage, hop_message, stop_message},
    time::unix_seconds,
};
use parking_lot::Mutex;

use super::{EXCHANGE_TIMEOUT, HOP, STOP, named};
use crate::{Connection, Host, Stream};

const RESERVATION_LIFETIME: Duration = Duration::from_hours(1);
const COPY_BUFFER: usize = 32 * 1024;

/// A relay, with no limit on its circuits unless one is set. Like a router on a private network, it lists no
/// address in its reservations.
pub struct Server {
    admits: Box<dyn Fn(PeerId) -> bool + Send + Sync>,
    now: Box<dyn Fn() -> SystemTime + Send + Sync>,
    circuit_limit: Mutex<Option<Duration>>,
    reservations: Mutex<HashMap<PeerId, (Connection, Instant)>>,
}

impl Server {
    /// Relays on `host`, between the peers that `admits`.
    pub fn start(
        host: &Host,
        admits: impl Fn(PeerId) -> bool + Send + Sync + 'static,
        now: impl Fn() -> SystemTime + Send + Sync + 'static,
    ) -> Arc<Self> {
        let server = Arc::new(Self {
            admits: Box::new(admits),
            now: Box::new(now),
            circuit_limit: Mutex::default(),
            reservations: Mutex::default(),
        });
        let serving = server.clone();
        host.handle(HOP.as_ref(), move |connection, stream| {
            serving.clone().answer(connection, stream)
        });
        server
    }

    /// Cuts each circuit that is opened from now on after `limit`, and tells both its ends so.
    pub fn limit_circuits(&self, limit: Duration) {
        *self.circuit_limit.lock() = Some(limit);
    }

    /// The connection on which `peer` has a reservation in force.
    pub fn reservation(&self, peer: PeerId) -> Option<Connection> {
        let (connection, expiry) = self.reservations.lock().get(&peer).cloned()?;
        (!connection.is_closed() && Instant::now() < expiry).then_some(connection)
    }

    async fn answer(self: Arc<Self>, source: Connection, mut stream: Stream) {
        let Ok(Ok(request)) =
            timeout(EXCHANGE_TIMEOUT, frame::read::<HopMessage>(&mut stream)).await
        else {
            return;
        };
        let mut answer = HopMessage {
            r#type: Some(hop_message::Type::Status.into()),
            limit: self.limit(),
            ..Default::default()
        };
        let target = match request.r#type() {
            _ if source.is_relayed() || !(self.admits)(source.peer()) => {
                Err(Status::PermissionDenied)
            }
            hop_message::Type::Reserve => {
                answer.reservation = Some(self.reserve(&source));
                Ok(None)
            }
            hop_message::Type::Connect => self.reach(source.peer(), &request).await.map(Some),
            hop_message::Type::Status => Err(Status::UnexpectedMessage),
        };
        answer.set_status(target.as_ref().err().copied().unwrap_or(Status::Ok));
        if frame::write(&mut stream, &answer).await.is_err() {
            return;
        }
        match target {
            // One end's reset must reach the other, or the circuit would stay half open.
            Ok(Some(target)) => {
                let (mut source, mut target) =
                    (stream.detecting_resets(), target.detecting_resets());
                let copying = tokio::io::copy_bidirectional_with_sizes(
                    &mut source,
                    &mut target,
                    COPY_BUFFER,
                    COPY_BUFFER,
                );
                let limit = self.circuit_limit.lock().unwrap_or(Duration::MAX);
                timeout(limit, copying).await.ok();
            }
            _ => stream.finish().await,
        }
    }

    /// A bound that is not set is sent as its maximum, as a router does.
    fn limit(&self) -> Option<Limit> {
        let seconds = self.circuit_limit.lock().as_ref()?.as_secs();
        Some(Limit {
            duration: Some(seconds.try_into().unwrap_or(u32::MAX)),
            data: Some(u64::MAX >> 1),
        })
    }

    fn reserve(&self, connection: &Connection) -> Reservation {
        let expiry = (self.now)() + RESERVATION_LIFETIME;
        let mut reservations = self.reservations.lock();
        reservations.retain(|_, (connection, _)| !connection.is_closed());
        reservations
            .insert(connection.peer(), (connection.clone(), Instant::now() + RESERVATION_LIFETIME));
        Reservation { expire: Some(unix_seconds(expiry)), addrs: Vec::new() }
    }

    async fn reach(&self, source: PeerId, request: &HopMessage) -> Result<Stream, Status> {
        let target = request
            .peer
            .as_ref()
            .and_then(|peer| PeerId::from_bytes(peer.id()))
            .ok_or(Status::MalformedMessage)?;
        let connection = self.reservation(target).ok_or(Status::NoReservation)?;
        if !(self.admits)(target) {
            return Err(Status::PermissionDenied);
        }
        let exchange = async {
            let mut stream = connection.open_circuit(STOP.as_ref()).await.ok()?;
            let kind = Some(stop_message::Type::Connect.into());
            frame::write(
                &mut stream,
                &StopMessage {
                    r#type: kind,
                    peer: Some(named(source)),
                    limit: self.limit(),
                    ..Default::default()
                },
            )
            .await
            .ok()?;
            let answer: StopMessage = frame::read(&mut stream).await.ok()?;
            (answer.status() == Status::Ok).then_some(stream)
        };
        timeout(EXCHANGE_TIMEOUT, exchange).await.ok().flatten().ok_or(Status::ConnectionFailed)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
