//! Circuit relay v2.
//!
//! libp2p-relay's client refuses a reservation that lists no address, which is what a router on
//! a private network grants, and it redials without the mesh's handshake. So the two small
//! protocols are spoken here, on the connection that the caller chooses.

mod meter;
mod server;

use std::time::{Duration, SystemTime};

use libp2p_core::{Multiaddr, multiaddr::Protocol};
use libp2p_relay::{HOP_PROTOCOL_NAME, STOP_PROTOCOL_NAME};
use meshling_identity::PeerId;
use meshling_wire::{
    frame,
    libp2p::{HopMessage, Peer, Status, StopMessage, hop_message, stop_message},
    time::from_unix_seconds,
};

pub(crate) use self::meter::Meter;
pub use self::server::Server;
use crate::{
    Connection, Error, Host, Stream, address, error::within, transport::Pipe, upgrade::Side,
};

static HOP: libp2p_swarm::StreamProtocol = HOP_PROTOCOL_NAME;
static STOP: libp2p_swarm::StreamProtocol = STOP_PROTOCOL_NAME;

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 16;

/// A relay's promise to pass circuits on. It also ends with the connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reservation {
    /// When it must have been renewed.
    pub expires_at: SystemTime,
    /// Where this host is reached through the relay. There is at least one.
    pub addresses: Vec<Multiaddr>,
}

impl Host {
    /// Lets peers connect to this host through relays.
    pub fn accept_circuits(&self) {
        let host = self.clone();
        self.handle(STOP.as_ref(), move |relay, stream| {
            // A circuit inside a circuit would let any caller multiply its connections.
            if !relay.is_relayed() {
                let meter = Meter::new();
                host.accept(
                    relay.address().clone().with(Protocol::P2pCircuit),
                    Some(meter.clone()),
                    answer_stop(stream, meter),
                );
            }
            std::future::ready(())
        });
    }

    /// Takes or renews a reservation with the relay at the other end of `relay`.
    pub async fn reserve(&self, relay: &Connection) -> Result<Reservation, Error> {
        #[cfg(feature = "quic")]
        self.learn_address(relay).await;
        let (answer, stream) = hop(relay, hop_message::Type::Reserve, None).await?;
        self.spawn(stream.finish());
        let granted = answer.reservation.ok_or(Error::RelayRefused("OK without a reservation"))?;
        let listed =
            granted.addrs.iter().filter_map(|bytes| Multiaddr::try_from(bytes.clone()).ok());
        let mut relay_addresses: Vec<_> = listed
            .filter_map(|listed| address::with_peer(listed, relay.peer()))
            .take(MAX_ADDRESSES)
            .collect();
        if relay_addresses.is_empty() {
            relay_addresses.push(relay.address().clone());
        }
        Ok(Reservation {
            expires_at: from_unix_seconds(granted.expire()),
            addresses: relay_addresses
                .iter()
                .map(|relay| address::circuit(relay, self.peer_id()))
                .collect(),
        })
    }

    /// Makes a new connection to `peer` through `relay`. It is encrypted end to end.
    pub async fn dial_through(
        &self,
        relay: &Connection,
        peer: PeerId,
    ) -> Result<Connection, Error> {
        #[cfg(feature = "quic")]
        self.learn_address(relay).await;
        if !relay.has_room_for_a_circuit() {
            let idle = self
                .connections()
                .into_iter()
                .filter(|open| open.runs_through(relay.peer()) && open.is_idle());
            idle.for_each(|circuit| circuit.close());
        }
        let meter = Meter::new();
        let circuit = async {
            let (answer, stream) = hop(relay, hop_message::Type::Connect, Some(peer)).await?;
            self.upgrade(meter.watch(stream, answer.limit), Side::Dialer).await
        };
        self.dial_over(peer, address::circuit(relay.address(), peer), Some(meter.clone()), circuit)
            .await
    }
}

async fn hop(
    relay: &Connection,
    kind: hop_message::Type,
    peer: Option<PeerId>,
) -> Result<(HopMessage, Stream), Error> {
    within(EXCHANGE_TIMEOUT, "hear from the relay", async {
        let mut stream = match kind {
            hop_message::Type::Connect => relay.open_circuit(HOP.as_ref()).await?,
            _ => relay.open(HOP.as_ref()).await?,
        };
        let request =
            HopMessage { r#type: Some(kind.into()), peer: peer.map(named), ..Default::default() };
        frame::write(&mut stream, &request).await?;
        let answer: HopMessage = frame::read(&mut stream).await?;
        match (answer.r#type(), answer.status()) {
            (hop_message::Type::Status, Status::Ok) => Ok((answer, stream)),
            (_, status) => Err(Error::RelayRefused(status.as_str_name())),
        }
    })
    .await
}

/// The relay's word on who is calling counts for nothing: the upgrade will prove it.
async fn answer_stop(mut stream: Stream, meter: Meter) -> Result<Box<dyn Pipe>, Error> {
    let request: StopMessage = frame::read(&mut stream).await?;
    let is_connect = request.r#type == Some(stop_message::Type::Connect.into());
    let status = if is_connect { Status::Ok } else { Status::UnexpectedMessage };
    let answer = StopMessage {
        r#type: Some(stop_message::Type::Status.into()),
        status: Some(status.into()),
        ..Default::default()
    };
    frame::write(&mut stream, &answer).await?;
    if !is_connect {
        stream.finish().await;
        return Err(Error::failed("accept a circuit")("the relay did not ask to connect"));
    }
    Ok(meter.watch(stream, request.limit))
}

fn named(peer: PeerId) -> Peer {
    Peer { id: Some(peer.as_bytes().into()) }
}
