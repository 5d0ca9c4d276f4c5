use std::fmt;

use libp2p_identity::ed25519;

use crate::PeerId;

/// libp2p's protobuf header for an Ed25519 key of 32 bytes.
const PUBLIC_PREFIX: [u8; 4] = [0x08, 0x01, 0x12, 0x20];
/// The same for 64 bytes: the seed, then the public key.
const PRIVATE_PREFIX: [u8; 4] = [0x08, 0x01, 0x12, 0x40];

/// An Ed25519 key pair. Its `Debug` shows the peer ID only.
#[derive(Clone)]
pub struct Identity {
    keypair: ed25519::Keypair,
    peer_id: PeerId,
}

impl Identity {
    /// A new identity from the system's randomness.
    pub fn generate() -> Self {
        Self::new(ed25519::Keypair::generate())
    }

    /// Reads the 68 bytes of an `identity.key` file.
    pub fn from_bytes(encoded: &[u8]) -> Result<Self, KeyError> {
        let mut pair: [u8; 64] = strip_prefix(encoded, PRIVATE_PREFIX)?;
        ed25519::Keypair::try_from_bytes(&mut pair).map(Self::new).map_err(|_| KeyError::Mismatched)
    }

    /// The contents of an `identity.key` file. These bytes are the secret.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&PRIVATE_PREFIX[..], &self.keypair.to_bytes()].concat()
    }

    /// The name that other members know this identity by.
    pub fn peer_id(&self) -> PeerId {
        self.peer_id
    }

    /// The public half.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.keypair.public())
    }

    /// A 64-byte signature of `message`.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.keypair.sign(message)
    }

    fn new(keypair: ed25519::Keypair) -> Self {
        Self { peer_id: PublicKey(keypair.public()).peer_id(), keypair }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.peer_id).finish()
    }
}

/// An Ed25519 public key, of a member or of a control plane. It displays as hex.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PublicKey(ed25519::PublicKey);

impl PublicKey {
    /// Reads the raw 32 bytes, the form that control-plane keys travel in.
    pub fn from_raw(raw: &[u8]) -> Result<Self, KeyError> {
        if raw.len() != 32 {
            return Err(KeyError::Length { expected: 32, found: raw.len() });
        }
        ed25519::PublicKey::try_from_bytes(raw).map(Self).map_err(|_| KeyError::NotOnCurve)
    }

    /// The raw 32 bytes.
    pub fn to_raw(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// Reads libp2p's 36-byte encoding, the form that members' keys travel in.
    pub fn from_libp2p(encoded: &[u8]) -> Result<Self, KeyError> {
        Self::from_raw(&strip_prefix::<32>(encoded, PUBLIC_PREFIX)?)
    }

    /// libp2p's 36-byte encoding.
    pub fn to_libp2p(&self) -> Vec<u8> {
        [&PUBLIC_PREFIX[..], &self.to_raw()].concat()
    }

    /// The peer ID that this key gives.
    pub fn peer_id(&self) -> PeerId {
        PeerId::of(self)
    }

    /// Whether this key made `signature` over `message`.
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0.verify(message, signature)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_raw().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

/// Why some bytes are not a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// Too many bytes, or too few.
    #[error("a key of this kind is {expected} bytes long, and this one is {found}")]
    Length {
        /// The length of a key.
        expected: usize,
        /// The length of the input.
        found: usize,
    },
    /// The header names another kind of key.
    #[error("it is not an Ed25519 key in libp2p's encoding")]
    NotEd25519,
    /// The bytes are not a point of the curve.
    #[error("it is not a valid Ed25519 public key")]
    NotOnCurve,
    /// The seed does not produce the public key stored with it.
    #[error("its public half does not belong to its private half")]
    Mismatched,
}

fn strip_prefix<const N: usize>(encoded: &[u8], prefix: [u8; 4]) -> Result<[u8; N], KeyError> {
    match encoded.split_last_chunk::<N>() {
        Some((header, key)) if header == prefix => Ok(*key),
        Some((header, _)) if header.len() == prefix.len() => Err(KeyError::NotEd25519),
        _ => Err(KeyError::Length { expected: prefix.len() + N, found: encoded.len() }),
    }
}
