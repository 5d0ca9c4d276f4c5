//! What travels on an Agent Mesh: protobuf messages, frames, and the names in them. Nothing here
//! opens a socket or decides who may do what.
//!
//! ```
//! use meshling_wire::{DirectoryKey, Service, frame, pb::AuthFrame};
//!
//! let calc: Service = "mcp://calc".parse()?;
//! assert_eq!(DirectoryKey::service(&calc).as_bytes()[..4], [0x12, 0x20, 0xe8, 0x76]);
//!
//! # futures::executor::block_on(async {
//! let mut stream = Vec::new();
//! frame::write(&mut stream, &AuthFrame { biscuit: vec![1], target_service: calc.to_string() }).await?;
//! let received: AuthFrame = frame::read(&mut stream.as_slice()).await?;
//! assert_eq!(received.target_service, "mcp://calc");
//! # Ok::<(), frame::FrameError>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod directory_key;
pub mod fields;
pub mod frame;
mod labels;
pub mod names;
pub mod path;
mod service;
pub mod time;

pub use directory_key::DirectoryKey;
pub use labels::{LabelError, Labels};
pub use meshling_identity::PeerId;
pub use service::{Service, ServiceError, ServiceType};

/// The mesh's protobuf messages. Those that carry a secret have no `Debug`.
#[allow(missing_docs, missing_debug_implementations, clippy::use_self)]
#[rustfmt::skip]
#[path = "generated/agentmesh.v1.rs"]
pub mod pb;

/// libp2p's relay, identify and pubsub messages.
#[allow(missing_docs, clippy::use_self)]
#[rustfmt::skip]
#[path = "generated/libp2p.rs"]
pub mod libp2p;
