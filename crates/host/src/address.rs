//! Reading and building the multiaddrs that a mesh uses.

use libp2p_core::{Multiaddr, multiaddr::Protocol};
use meshling_identity::PeerId;

/// The peer that `address` ends in, if it names one.
pub fn peer_of(address: &Multiaddr) -> Option<PeerId> {
    match address.iter().last()? {
        Protocol::P2p(peer) => Some(from_libp2p(peer)),
        _ => None,
    }
}

/// `address` ending in `peer`, or `None` if it already ends in someone else.
pub fn with_peer(address: Multiaddr, peer: PeerId) -> Option<Multiaddr> {
    address.with_p2p(to_libp2p(peer)).ok()
}

/// The address of `peer` behind the relay whose full address is `relay`.
pub fn circuit(relay: &Multiaddr, peer: PeerId) -> Multiaddr {
    relay.clone().with(Protocol::P2pCircuit).with(Protocol::P2p(to_libp2p(peer)))
}

/// The relay's own part of a circuit address, or `None` for a direct address.
pub fn relay_of(address: &Multiaddr) -> Option<Multiaddr> {
    let position = address.iter().position(|part| part == Protocol::P2pCircuit)?;
    Some(address.iter().take(position).collect())
}

/// Whether `address` says how to connect, and not only to whom.
pub fn has_transport(address: &Multiaddr) -> bool {
    address
        .iter()
        .next()
        .is_some_and(|part| !matches!(part, Protocol::P2p(_) | Protocol::P2pCircuit))
}

pub(crate) fn to_libp2p(peer: PeerId) -> libp2p_identity::PeerId {
    libp2p_identity::PeerId::from_bytes(peer.as_bytes())
        .expect("both types hold the same multihash")
}

pub(crate) fn from_libp2p(peer: libp2p_identity::PeerId) -> PeerId {
    PeerId::from_bytes(&peer.to_bytes()).expect("both types hold the same multihash")
}
