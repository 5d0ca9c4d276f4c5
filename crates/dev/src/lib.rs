//! Stand-ins for demos and tests, each started with one call. They speak the real protocols on
//! loopback sockets, and check credentials and grants as the real ones do, so any SDK can use them.
//!
//! | Feature | Stand-in |
//! |---|---|
//! | `mesh` | `DevMesh`: a control plane, routers and a provider of `mcp://calc` |
//! | `swarmd` | `DevSwarmd`: a token endpoint, registry, relay and LLM gateway |
//!
//! They keep nothing, bind nothing but loopback, and are not for production.
//!
//! ```
//! use meshling_dev::{DevMesh, echo_agent};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let dev = DevMesh::start().await?;
//! let (asker, answerer) = (dev.join().await?, dev.join().await?);
//!
//! answerer.accept_a2a("agent", echo_agent()).await?;
//! assert_eq!(asker.agent(answerer.peer_id()).send("hi").await?.text(), "echo: hi");
//! # Ok(()) }
//! ```

mod calc;
mod echo;
#[cfg(feature = "mesh")]
mod mesh;
#[cfg(feature = "swarmd")]
mod swarmd;

pub use calc::Calc;
pub use echo::echo_agent;
#[cfg(feature = "mesh")]
pub use mesh::{Claims, DevMesh, DevMeshBuilder, Error as MeshError, PolicyConfig, Transport};
pub use meshling_a2a_http as a2a;
#[cfg(feature = "mesh")]
pub use meshling_session;
#[cfg(feature = "swarmd")]
pub use meshling_swarmd;
#[cfg(feature = "swarmd")]
pub use swarmd::{DevSwarmd, RecordedCall, SwarmdError};
