//! MCP over any carrier. A [`Client`] lists and calls tools on the [`Session`]s that its
//! [`Carrier`] supplies, and [`serve`] answers for an [`rmcp`] server behind a [`Gate`]. How the
//! bytes travel, and who vouches for the other side, is the carrier's business.
//!
//! ```
//! use meshling_mcp_relay::{Client, FramedTransport, Session, rmcp, serve};
//! # use tokio_util::codec::LengthDelimitedCodec;
//! # use futures::TryStreamExt;
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let framed = |io| tokio_util::codec::Framed::new(io, LengthDelimitedCodec::new()).map_ok(|frame| frame.freeze());
//!
//! struct NoTools;
//! impl rmcp::ServerHandler for NoTools {
//!     fn get_info(&self) -> rmcp::model::ServerConfig {
//!         rmcp::model::ServerConfig::new(rmcp::model::ServerCapabilities::builder().enable_tools().build())
//!     }
//! }
//!
//! let (near, far) = tokio::io::duplex(4096);
//! tokio::spawn(serve(NoTools, FramedTransport::new(framed(far)), ()));
//!
//! let client = Client::new(Session::over_frames(FramedTransport::new(framed(near))).await?);
//! assert!(client.tools().await?.is_empty());
//! # Ok(()) }
//! ```

mod client;
mod elicitation;
mod envelope;
mod error;
mod framed;
mod functions;
mod gate;
mod http;
mod invocation;
mod legacy_sse;
pub mod names;
mod pool;
mod result;
mod server;
mod session;
mod stdio;
mod tracking;
mod transport;
mod upstream;

pub use self::http::HttpTransport;
pub use client::{Call, Carrier, Client, Limits};
pub use elicitation::{Elicitor, Question};
pub use error::Error;
pub use framed::{FramedTransport, MAX_MESSAGE};
pub use functions::Functions;
pub use gate::{Gate, Refusal, Step};
pub use invocation::Invocation;
pub use meshling_carrier::{Body, BoxError, CallError, CarrierError, HttpService, Outcome};
pub use pool::{Pool, PoolLimits, Seat};
pub use result::{Progress, ToolResult};
pub use rmcp::{self, model::Tool};
pub use server::serve;
pub use session::Session;
pub use upstream::Upstream;
