//! The part of libp2p that an Agent Mesh needs, and nothing about credentials. A [`Host`] dials
//! and accepts [`Connection`]s, directly or through a [`relay`], and each connection carries
//! [`Stream`]s.
//!
//! A stream is opened on one particular connection, because a router admits a member, and holds
//! its reservation, only for as long as that connection lasts.
//!
//! ```
//! use meshling_host::{Host, Options};
//! use meshling_identity::Identity;
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Host::new(&Identity::generate(), Options::default())?;
//! server.handle("/hello/1.0.0", async |_, mut stream| {
//!     stream.write_all(b"hello").await.ok();
//!     stream.finish().await;
//! });
//! let address = server.listen(&"/ip4/127.0.0.1/tcp/0".parse()?).await?;
//!
//! let client = Host::new(&Identity::generate(), Options::default())?;
//! let connection = client.dial(server.peer_id(), &address).await?;
//! let mut greeting = String::new();
//! connection.open("/hello/1.0.0").await?.read_to_string(&mut greeting).await?;
//! assert_eq!(greeting, "hello");
//! # Ok(()) }
//! ```

pub mod address;
mod connection;
mod connections;
mod error;
pub mod floodsub;
mod host;
mod identify;
mod liveness;
mod options;
mod ping;
#[cfg(feature = "quic")]
mod quic;
pub mod relay;
mod resolver;
mod stream;
mod transport;
mod upgrade;

pub use connection::Connection;
pub use error::Error;
pub use host::Host;
pub use libp2p_core::Multiaddr;
pub use meshling_identity::{Identity, PeerId};
pub use meshling_wire as wire;
pub use options::Options;
pub use resolver::Resolver;
pub use stream::Stream;
