//! A member of an Agent Mesh. Start from [`Mesh`]: it enrolls, holds routers, follows the control
//! plane, calls other members and answers them.
//!
//! ```
//! use meshling_session::Mesh;
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dev = meshling_dev::DevMesh::start().await?;
//! # let (url, token) = (dev.url(), dev.bootstrap_token());
//! let mesh = Mesh::builder(url).token(token).join().await?;
//!
//! let calc = mesh.mcp("mcp://calc").await?;
//! assert_eq!(calc.call("add", json!({"a": 2, "b": 3})).await?.text(), "5");
//!
//! mesh.close().await;
//! # Ok(()) }
//! ```

mod builder;
mod call;
mod directory;
mod error;
mod handshake;
mod headers;
mod keep_alive;
mod layers;
mod limits;
mod mesh;
mod metrics;
mod peer;
#[cfg_attr(not(target_family = "wasm"), path = "platform/native.rs")]
#[cfg_attr(target_family = "wasm", path = "platform/web.rs")]
mod platform;
mod providers;
mod rate;
mod routers;
mod serve;
mod stagger;
mod status;
mod sync;
mod trust;
mod tuning;

pub use builder::Builder;
pub use call::{Addressee, Explanation, HttpClient, Listing, Obstacle, Survey};
pub use error::Error;
pub use limits::Limits;
pub use mesh::Mesh;
pub use meshling_a2a_http as a2a;
pub use meshling_authz::{Denial, Task, TaskError, TaskRule, Token, Verified};
pub use meshling_carrier::{CallError, CarrierError, Outcome};
pub use meshling_enroll::{
    Clock, Credential, Delegation, EnrollLink, Enrollment, Error as EnrollError, Member,
    SavedState, login,
};
pub use meshling_host::{Error as ConnectError, Options as TransportOptions, Resolver};
pub use meshling_identity::{PeerId, PublicKey};
pub use meshling_mcp_relay as mcp;
pub use meshling_wire::{
    LabelError, Labels, Service, ServiceError, ServiceType, frame::FrameError, path::PathError,
};
pub use peer::Peer;
pub use serve::{Caller, Ingress, Offer, Serving};
pub use status::{RouterStatus, Status};
pub use sync::SyncReport;
pub use tuning::Tuning;
