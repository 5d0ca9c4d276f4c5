use meshling_identity::PeerId;
use sha2::{Digest, Sha256};

use crate::{Service, ServiceType};

/// The multihash header of a SHA-256 digest.
const SHA256_PREFIX: [u8; 2] = [0x12, 0x20];

/// What a router's directory files a record under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DirectoryKey(Vec<u8>);

impl DirectoryKey {
    /// The key of every provider of one service.
    pub fn service(service: &Service) -> Self {
        Self::of(&format!("mesh:service:{}:{}", service.kind(), service.name()))
    }

    /// The key of every provider of any service of one type.
    pub fn service_type(kind: ServiceType) -> Self {
        Self::of(&format!("mesh:service:{kind}"))
    }

    /// The key under which a member says where it is reached.
    pub fn peer(peer: PeerId) -> Self {
        Self::of(&format!("mesh:peer:{peer}"))
    }

    /// The 34 bytes that travel.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn of(name: &str) -> Self {
        Self([&SHA256_PREFIX[..], &Sha256::digest(name)].concat())
    }
}
