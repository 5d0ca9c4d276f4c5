//! MCP over any carrier. A [`Client`] uses tools, resources and prompts on the [`Session`]s that its
//! [`Carrier`] supplies, and [`serve`] answers for an [`rmcp`] server behind a [`Gate`]. How the
//! bytes travel, and who vouches for the other side, is the carrier's business.
//!
//! A message is parsed only as far as is needed, so what is passed on arrives unchanged: see
//! [`Json`], and the module [`server`].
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

mod about;
#[cfg(not(target_family = "wasm"))]
mod child;
mod client;
mod definition;
mod elicitation;
mod endpoint;
mod error;
mod framed;
mod functions;
mod gate;
mod handlers;
mod http;
mod invocation;
mod json;
mod lines;
mod list;
mod message;
pub mod names;
mod origin;
#[cfg_attr(not(target_family = "wasm"), path = "platform/native.rs")]
#[cfg_attr(target_family = "wasm", path = "platform/web.rs")]
mod platform;
mod pool;
mod progress;
mod result;
mod revision;
pub mod server;
mod session;
mod transport;
mod upstream;

pub use self::http::HttpTransport;
pub use about::About;
#[cfg(not(target_family = "wasm"))]
pub use child::{Restarts, find_program, stop_children};
pub use client::{Call, Carrier, Client, Limits, Request, Task, TaskStatus};
pub use definition::Definition;
pub use elicitation::{Elicitor, Question, UrlQuestion};
pub use error::Error;
pub use framed::{FramedTransport, MAX_MESSAGE};
pub use functions::Functions;
pub use gate::{Gate, Refusal, Step};
pub use handlers::{Handlers, HandlersBuilder, HandlersId, LogLevel, LogMessage, Root};
pub use invocation::Invocation;
pub use json::{Json, Object};
pub use list::List;
pub use meshling_carrier::{Body, BoxError, CallError, CarrierError, HttpService, Outcome};
pub use origin::Origin;
pub use platform::serve;
pub use pool::{Pool, PoolLimits, Seat};
pub use progress::Progress;
pub use result::ToolResult;
pub use rmcp::{self, model::Tool};
pub use session::{START_LIMIT, SerialPool, Session, SessionBuilder};
pub use upstream::Upstream;
