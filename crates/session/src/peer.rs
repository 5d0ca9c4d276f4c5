use std::str::FromStr;

use meshling_host::{Multiaddr, address};
use meshling_identity::PeerId;
use meshling_wire::pb;

use crate::Error;

const MAX_ADDRESSES: usize = 32;

/// Someone to call: a directory record, a [`PeerId`], or the text of a peer ID or a multiaddr.
/// A multiaddr is dialed as given. For the others, every known way is tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub(crate) id: PeerId,
    pub(crate) addresses: Vec<Multiaddr>,
    pub(crate) is_exact: bool,
}

impl Peer {
    /// Who it is.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// Where it is said to be, as multiaddrs.
    pub fn addresses(&self) -> Vec<String> {
        self.addresses.iter().map(ToString::to_string).collect()
    }

    /// Keeps the addresses that parse and do not name someone else.
    pub(crate) fn at<'a>(id: PeerId, addresses: impl IntoIterator<Item = &'a String>) -> Self {
        let addresses =
            addresses.into_iter().filter_map(|text| address::with_peer(parse_address(text)?, id));
        Self { id, addresses: addresses.take(MAX_ADDRESSES).collect(), is_exact: false }
    }

    pub(crate) fn from_record(record: &pb::PeerRecord) -> Option<Self> {
        Some(Self::at(record.peer_id.parse().ok()?, &record.addrs))
    }

    /// One entry for each peer, in the order first seen, with all of its addresses.
    pub(crate) fn merged(peers: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for peer in peers {
            match merged.iter_mut().find(|known| known.id == peer.id) {
                Some(known) => {
                    let new: Vec<_> = peer
                        .addresses
                        .into_iter()
                        .filter(|new| !known.addresses.contains(new))
                        .collect();
                    known.addresses.extend(new);
                    known.addresses.truncate(MAX_ADDRESSES);
                }
                None => merged.push(peer),
            }
        }
        merged
    }
}

impl From<PeerId> for Peer {
    fn from(id: PeerId) -> Self {
        Self { id, addresses: Vec::new(), is_exact: false }
    }
}

impl From<&Self> for Peer {
    fn from(peer: &Self) -> Self {
        peer.clone()
    }
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let peer = match parse_address(text) {
            Some(address) => address::peer_of(&address).map(|id| Self {
                id,
                addresses: vec![address],
                is_exact: true,
            }),
            None => text.parse::<PeerId>().ok().map(Self::from),
        };
        peer.ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is neither a peer ID nor a multiaddr that ends in /p2p/<peer ID>"
            ))
        })
    }
}

/// The multiaddr parser knows only the base58 spelling of a peer ID.
fn parse_address(text: &str) -> Option<Multiaddr> {
    let mut parts: Vec<String> = text.split('/').map(Into::into).collect();
    for index in 1..parts.len() {
        if parts[index - 1] == "p2p" {
            parts[index] = parts[index].parse::<PeerId>().ok()?.to_string();
        }
    }
    parts.join("/").parse().ok()
}
