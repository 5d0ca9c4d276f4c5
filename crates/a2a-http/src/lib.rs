//! HTTP/1.1 on any byte stream, and A2A on any HTTP.
//!
//! A [`Client`] talks to one agent in A2A 1.0 or 0.3, whichever its card offers, through any
//! [`tower::Service`]. [`http1`] turns a byte stream into either end of an HTTP exchange, and a
//! [`Backend`] is whatever answers one.
//!
//! ```
//! use meshling_a2a_http::Client;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! # let url = format!("http://{}", listener.local_addr()?);
//! # tokio::spawn(axum::serve(listener, meshling_dev::echo_agent()).into_future());
//! let agent = Client::direct(&url)?;
//! assert_eq!(agent.send("hello").await?.text(), "echo: hello");
//! # Ok(()) }
//! ```

mod backend;
mod body;
mod card;
mod client;
mod dialect;
mod direct;
mod error;
pub mod headers;
pub mod http1;
mod message;
pub mod rewrite;
mod task;

pub use backend::{Backend, IntoBackend};
pub use body::{Body, BodyError, BoxError};
pub use card::{AgentCard, CARD_PATH, Interface, MAX_CARD, Skill};
pub use client::{Client, Events};
pub use dialect::Dialect;
pub use direct::Direct;
pub use error::Error;
pub use message::{Content, Message, Part, Role};
pub use task::{Artifact, ArtifactUpdate, Event, Reply, StatusUpdate, Task, TaskState, TaskStatus};
