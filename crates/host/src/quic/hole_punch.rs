//! libp2p's hole punching. Two peers on a circuit swap the addresses at which their relays see
//! them, then dial each other at the same moment, so that each NAT takes the other's packets for
//! answers. If it fails, the circuit carries on.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures::future::select_ok;
use libp2p_core::Multiaddr;
use meshling_wire::{
    frame,
    libp2p::{HolePunch, hole_punch::Type},
};
use tokio::time::{Instant, sleep, timeout};

use super::{multiaddr, socket_address};
use crate::{Connection, Host, Stream, identify};

const DCUTR: &str = "/libp2p/dcutr";
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 3;
const MAX_ADDRESSES: usize = 8;

pub(crate) fn serve(host: &Host) {
    if host.quic().punches_holes {
        let this = host.clone();
        host.handle(DCUTR, move |circuit, stream| {
            let host = this.clone();
            async move { drop(timeout(ATTEMPT_TIMEOUT, host.answer_punch(&circuit, stream)).await) }
        });
    }
}

impl Host {
    /// Learns where a relay sees this host, if the connection to it is QUIC.
    pub(crate) async fn learn_address(&self, relay: &Connection) {
        let quic = self.quic();
        let is_quic =
            relay.address().iter().any(|part| part == libp2p_core::multiaddr::Protocol::QuicV1);
        if !quic.punches_holes
            || !is_quic
            || quic.observed.lock().iter().any(|(known, _)| known == relay)
        {
            return;
        }
        let seen = identify::observed_address(relay).await.as_ref().and_then(socket_address);
        let mut observed = quic.observed.lock();
        observed.retain(|(relay, _)| !relay.is_closed());
        observed.extend(seen.map(|seen| (relay.clone(), seen)));
    }

    /// The side that was called begins.
    pub(crate) async fn punch_hole(&self, circuit: &Connection) {
        for _ in 0..ATTEMPTS {
            let is_direct = self.connection(circuit.peer()).is_none_or(|open| !open.is_relayed());
            // Only a dial that timed out is worth repeating.
            if is_direct || timeout(ATTEMPT_TIMEOUT, self.begin_punch(circuit)).await.is_ok() {
                return;
            }
        }
    }

    async fn begin_punch(&self, circuit: &Connection) -> Option<()> {
        let own = self.observed()?;
        let (mut stream, asked_at) = (circuit.open(DCUTR).await.ok()?, Instant::now());
        frame::write(&mut stream, &message(Type::Connect, &own)).await.ok()?;
        let theirs = expect(&mut stream, Type::Connect).await?;
        let round_trip = asked_at.elapsed();
        frame::write(&mut stream, &message(Type::Sync, &[])).await.ok()?;
        self.spawn(stream.finish());
        sleep(round_trip / 2).await;
        self.dial_any(circuit, &theirs, &own).await
    }

    async fn answer_punch(&self, circuit: &Connection, mut stream: Stream) -> Option<()> {
        let own = self.observed().filter(|_| circuit.is_relayed())?;
        let theirs = expect(&mut stream, Type::Connect).await?;
        frame::write(&mut stream, &message(Type::Connect, &own)).await.ok()?;
        expect(&mut stream, Type::Sync).await?;
        self.spawn(stream.finish());
        self.dial_any(circuit, &theirs, &own).await
    }

    async fn dial_any(
        &self,
        circuit: &Connection,
        theirs: &[SocketAddr],
        own: &[SocketAddr],
    ) -> Option<()> {
        let allowed =
            theirs.iter().filter(|theirs| own.iter().any(|own| may_dial(theirs.ip(), own.ip())));
        let dials: Vec<_> = allowed
            .map(|&at| Box::pin(async move { self.dial(circuit.peer(), &multiaddr(at)).await }))
            .collect();
        (!dials.is_empty()).then(|| select_ok(dials))?.await.ok()?;
        tracing::debug!(peer = %circuit.peer(), "a circuit has become a direct connection");
        Some(())
    }

    fn observed(&self) -> Option<Vec<SocketAddr>> {
        let observed = self.quic().observed.lock();
        let mut addresses: Vec<_> = observed
            .iter()
            .filter(|(relay, _)| !relay.is_closed())
            .map(|&(_, seen)| seen)
            .collect();
        addresses.sort();
        addresses.dedup();
        (!addresses.is_empty()).then_some(addresses)
    }
}

fn message(kind: Type, addresses: &[SocketAddr]) -> HolePunch {
    HolePunch {
        r#type: Some(kind.into()),
        obs_addrs: addresses.iter().map(|&at| multiaddr(at).to_vec()).collect(),
    }
}

async fn expect(stream: &mut Stream, kind: Type) -> Option<Vec<SocketAddr>> {
    let message = frame::read::<HolePunch>(stream)
        .await
        .ok()
        .filter(|message| message.r#type == Some(kind.into()))?;
    let addresses = message
        .obs_addrs
        .into_iter()
        .filter_map(|bytes| socket_address(&Multiaddr::try_from(bytes).ok()?));
    Some(addresses.take(MAX_ADDRESSES).collect())
}

/// A peer must not steer this host's packets into a network more private than the one on which
/// its relay sees it.
fn may_dial(theirs: IpAddr, own: IpAddr) -> bool {
    let privacy = |ip: IpAddr| match ip.to_canonical() {
        ip if ip.is_unspecified() || ip.is_multicast() => None,
        IpAddr::V4(ip) if ip.is_link_local() || ip.is_broadcast() => None,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => None,
        ip if ip.is_loopback() => Some(2),
        // The second is the range that carriers share between customers.
        IpAddr::V4(ip) => {
            Some(u8::from(ip.is_private() || matches!(ip.octets(), [100, 64..=127, ..])))
        }
        IpAddr::V6(ip) => Some(u8::from(ip.is_unique_local())),
    };
    privacy(theirs).zip(privacy(own)).is_some_and(|(theirs, own)| theirs <= own)
}

#[cfg(test)]
mod tests {
    use super::may_dial;

    #[test]
    fn a_peer_cannot_point_a_host_at_a_more_private_network() {
        let theirs = [
            "203.0.113.7",
            "10.0.0.1",
            "100.64.0.1",
            "fd00::1",
            "127.0.0.1",
            "::ffff:127.0.0.1",
            "169.254.1.1",
            "224.0.0.1",
        ];
        let allowed = |own: &str| {
            theirs
                .iter()
                .filter(|ip| may_dial(ip.parse().unwrap(), own.parse().unwrap()))
                .copied()
                .collect::<Vec<_>>()
        };
        assert_eq!(
            [allowed("198.51.100.1"), allowed("192.168.0.2"), allowed("127.0.0.1")],
            [&theirs[..1], &theirs[..4], &theirs[..6]]
        );
    }
}
