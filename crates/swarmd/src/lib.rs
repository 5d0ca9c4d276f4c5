//! Be an agent on Swarmd. Every call to a tool, an agent or a model goes through the platform,
//! which checks the grant and records the hop. Start from [`Swarmd`].
//!
//! ```
//! use meshling_swarmd::Swarmd;
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dev = meshling_dev::DevSwarmd::start().await?;
//! # let credentials = dev.credentials();
//! let swarmd = Swarmd::builder().credentials(credentials).build()?;
//!
//! let calc = swarmd.mcp("calc").await?;
//! assert_eq!(calc.call("add", json!({"a": 2, "b": 3})).await?.text(), "5");
//! assert_eq!(swarmd.agent("echo").send("hello").await?.text(), "echo: hello");
//! # Ok(()) }
//! ```

mod admin;
mod api;
mod builder;
mod credentials;
mod directory;
mod environment;
mod error;
mod models;
mod refresh;
mod registry;
mod relay;
mod runtime;
mod serve;

pub use admin::{Admin, correlate};
pub use api::{Api, McpRelay, Platform};
pub use builder::Builder;
pub use credentials::Credentials;
pub use directory::{AgentDirectory, Change};
pub use environment::Environment;
pub use error::Error;
pub use meshling_a2a_http as a2a;
pub use meshling_carrier::{CallError, CarrierError, Outcome};
pub use meshling_mcp_relay as mcp;
pub use meshling_tokens::{Audience, Error as TokenError, Token};
pub use meshling_webhook as webhook;
pub use models::Models;
pub use refresh::Refresh;
pub use registry::{CardRefresh, LlmGateway, McpServer, Subscription, Visibility};
pub use runtime::Swarmd;
pub use serve::Server;
pub use uuid::Uuid;
