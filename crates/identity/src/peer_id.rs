use std::{fmt, str::FromStr};

use multibase::Base::Base58Btc;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::PublicKey;

/// The multihash header of 36 bytes that are not hashed at all.
const EMBEDDED_KEY_PREFIX: [u8; 2] = [0x00, 0x24];
/// CID version 1, then the `libp2p-key` codec.
const CID_PREFIX: [u8; 2] = [0x01, 0x72];
/// A header, and the longest key that libp2p embeds instead of hashing.
const MAX_MULTIHASH: usize = 44;
/// Base conversion is quadratic, and no spelling of a peer ID comes near this.
const MAX_TEXT: usize = 128;

/// The name of a member. It parses from base58 or CIDv1 text, and always displays as base58,
/// the form that the mesh signs and compares.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    multihash: [u8; MAX_MULTIHASH],
    length: u8,
}

impl PeerId {
    /// Reads the multihash that libp2p's own messages carry.
    pub fn from_bytes(multihash: &[u8]) -> Option<Self> {
        libp2p_identity::PeerId::from_bytes(multihash).ok()?;
        let mut id =
            Self { multihash: [0; MAX_MULTIHASH], length: multihash.len().try_into().ok()? };
        id.multihash.get_mut(..multihash.len())?.copy_from_slice(multihash);
        Some(id)
    }

    /// The multihash that libp2p's own messages carry.
    pub fn as_bytes(&self) -> &[u8] {
        &self.multihash[..self.length.into()]
    }

    /// The key that this ID embeds, as every Ed25519 peer's does.
    pub fn public_key(&self) -> Option<PublicKey> {
        PublicKey::from_libp2p(self.as_bytes().strip_prefix(&EMBEDDED_KEY_PREFIX)?).ok()
    }

    pub(crate) fn of(key: &PublicKey) -> Self {
        Self::from_bytes(&[&EMBEDDED_KEY_PREFIX[..], &key.to_libp2p()].concat())
            .expect("38 bytes of this form are an ID")
    }

    fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_TEXT {
            return None;
        }
        if text.starts_with('1') || text.starts_with("Qm") {
            return Self::from_bytes(&Base58Btc.decode(text).ok()?);
        }
        let (_, cid) = multibase::decode(text).ok()?;
        Self::from_bytes(cid.strip_prefix(&CID_PREFIX)?)
    }
}

impl FromStr for PeerId {
    type Err = PeerIdError;

    fn from_str(text: &str) -> Result<Self, PeerIdError> {
        Self::parse(text).ok_or_else(|| PeerIdError(text.chars().take(MAX_TEXT).collect()))
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Base58Btc.encode(self.as_bytes()))
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for PeerId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PeerId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Some text is not a peer ID.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a peer ID, which looks like 12D3KooW…")]
pub struct PeerIdError(String);
