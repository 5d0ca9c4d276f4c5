//! A whole Agent Mesh inside one process, for demos and tests: a control plane, routers and a
//! provider of `mcp://calc`. They speak the real protocol on loopback sockets, and verify
//! challenges and credentials as the real ones do, so any SDK can join.
//!
//! It keeps nothing and binds nothing but loopback. Production meshes run Agent Mesh's own
//! control plane and routers.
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

#[cfg(feature = "mesh")]
mod calc;
mod echo;
#[cfg(feature = "mesh")]
mod mesh;

#[cfg(feature = "mesh")]
pub use calc::Calc;
pub use echo::echo_agent;
#[cfg(feature = "mesh")]
pub use mesh::{Claims, DevMesh, DevMeshBuilder, Error, PolicyConfig, Transport};
