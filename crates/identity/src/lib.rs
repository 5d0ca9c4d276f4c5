//! Who a member of an Agent Mesh is: an Ed25519 [`Identity`], the [`PeerId`] derived from it,
//! and the [`Challenge`]s that it signs to prove itself to the control plane.
//!
//! ```
//! use std::time::SystemTime;
//! use meshling_identity::{Challenge, Domain, Identity};
//!
//! let identity = Identity::generate();
//! let now = SystemTime::now();
//! let challenge = Challenge::sign(&identity, Domain::Enroll, now);
//!
//! challenge.verify(&identity.public_key(), Domain::Enroll, now)?;
//! assert!(challenge.verify(&identity.public_key(), Domain::Refresh, now).is_err());
//! # Ok::<(), meshling_identity::ChallengeError>(())
//! ```

mod challenge;
mod key;
mod peer_id;

pub use challenge::{Challenge, ChallengeError, Domain, is_fresh};
pub use key::{Identity, KeyError, PublicKey};
pub use peer_id::{PeerId, PeerIdError};
