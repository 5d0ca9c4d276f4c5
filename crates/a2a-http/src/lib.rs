//! HTTP/1.1 on any byte stream, and A2A on any HTTP.
//!
//! A [`Client`] talks to one agent in A2A 1.0 or 0.3, whichever its card offers, through any
//! [`tower::Service`]. An [`Agent`] is such a service, and answers in both. [`http1`] turns a byte
//! stream into either end of an HTTP exchange, and a [`Backend`] is whatever answers one.
//!
//! ```
//! use meshling_a2a_http::{Agent, AgentCard, Client, Job, Listening};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let card = AgentCard::new("Shouter", "Repeats what it is told, louder.");
//! let agent = Agent::new(card, async |job: Job| Ok(job.text().to_uppercase()));
//! let server = Listening::on("127.0.0.1:0", agent).await?;
//!
//! assert_eq!(Client::direct(&server.url())?.send("hello").await?.text(), "HELLO");
//! # Ok(()) }
//! ```

mod agent;
mod backend;
mod card;
mod client;
mod delivered;
mod deprecated;
mod dialect;
mod error;
pub mod http1;
mod listening;
mod message;
pub mod rewrite;
mod task;

pub use agent::{Agent, Answer, Job, MemoryStore, Requester, StoredTask, TaskStore, TaskTooLarge};
pub use backend::{Backend, IntoBackend};
pub use card::{AgentCard, CARD_PATH, Interface, MAX_CARD, Skill};
pub use client::{Client, Events};
pub use dialect::Dialect;
pub use error::Error;
pub use listening::Listening;
pub use meshling_carrier::{
    Body, BodyError, BoxError, CallError, CarrierError, HttpService, Outcome,
};
pub use message::{Content, Message, Part, Role};
pub use task::{Artifact, ArtifactUpdate, Event, Reply, StatusUpdate, Task, TaskState, TaskStatus};

/// The largest request or answer, and the largest event of a streamed one.
const MAX_MESSAGE: usize = 8 * 1024 * 1024;
