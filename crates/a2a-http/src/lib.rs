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
mod drain;
mod error;
mod event;
pub mod http1;
#[cfg(not(target_family = "wasm"))]
mod listening;
mod listing;
mod message;
mod push;
mod reply;
pub mod rewrite;
mod signature;
pub mod store;
mod task;

pub use agent::{Agent, Answer, Job, Limits, Requester, TaskTooLarge};
pub use backend::{Backend, IntoBackend};
pub use card::{AgentCard, CARD_PATH, Extension, Interface, MAX_CARD, OLD_CARD_PATH, Skill};
pub use client::{Client, ClientGroup, Events};
pub use dialect::Dialect;
pub use error::Error;
pub use event::{ArtifactUpdate, Event, StatusUpdate};
#[cfg(not(target_family = "wasm"))]
pub use listening::Listening;
pub use listing::{TaskPage, TaskQuery};
pub use meshling_carrier::{
    Body, BodyError, BoxError, CallError, CarrierError, HttpService, Outcome,
};
pub use message::{Content, Message, Part, Role};
pub use push::PushConfig;
pub use reply::Reply;
pub use signature::{SigningKey, TrustedKeys};
pub use store::{MemoryStore, StoredTask, TaskStore};
pub use task::{Artifact, Task, TaskState, TaskStatus};

/// A random UUID. The thread's generator is as hard to guess as the system's, and saves a system call.
fn new_id() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

/// The usual limit for a request, an answer, and one event of a stream.
const MAX_MESSAGE: usize = 8 * 1024 * 1024;
