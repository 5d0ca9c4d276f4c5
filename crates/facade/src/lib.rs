//! Meshling lets a Rust program be an agent among agents: it calls MCP tools, A2A agents and
//! models, and answers other agents, under its operator's policy and with no sidecar.
//!
//! Start from [`Mesh`] on an Agent Mesh, from [`Swarmd`] on that platform, or from [`Connections`]
//! for servers that you reach yourself. All three give the same [`mcp::Client`] and [`a2a::Client`],
//! and a [`Toolbox`] puts any mix of them in one catalogue.
//!
//! ```
//! use meshling::{Mesh, json};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dev = meshling_dev::DevMesh::start().await?;
//! # let (url, token, other) = (dev.url(), dev.bootstrap_token(), dev.join().await?);
//! # let (my_agent, peer) = (meshling_dev::echo_agent(), other.peer_id());
//! # other.accept_a2a("agent", meshling_dev::echo_agent()).await?;
//! let mesh = Mesh::builder(url).token(token).join().await?;
//!
//! // Call a tool by its service's name.
//! let calc = mesh.mcp("mcp://calc").await?;
//! assert_eq!(calc.call("add", json!({"a": 2, "b": 3})).await?.text(), "5");
//!
//! // Talk to an agent by its peer ID.
//! assert_eq!(mesh.agent(peer).send("hello").await?.text(), "echo: hello");
//!
//! // Be an agent, with any tower service.
//! mesh.accept_a2a("agent", my_agent).await?;
//! # assert_eq!(other.agent(mesh.peer_id()).send("back").await?.text(), "echo: back");
//! # Ok(()) }
//! ```
//!
//! A call that may have run is never sent again. Every call's error is a [`CallError`], whose
//! [`Outcome`] tells "never sent", "refused" and "may have run" apart.

#[cfg(feature = "connections")]
pub use connections::Connections;
#[cfg(feature = "mesh")]
pub use mesh::{Caller, Mesh, Peer, PeerId};
pub use meshling_carrier::{CallError, CarrierError, Outcome, Turn};
pub use serde_json::json;
#[cfg(feature = "swarmd")]
pub use swarmd::Swarmd;
#[cfg(feature = "toolbox")]
pub use toolbox::Toolbox;

/// Talking to A2A agents and being one, in version 1.0 or 0.3.
pub mod a2a {
    pub use meshling_a2a_http::{
        Agent, AgentCard, Answer, Artifact, ArtifactUpdate, Client, ClientGroup, Content, Dialect,
        Error, Event, Events, Extension, Interface, Job, Limits, MemoryStore, Message, Part,
        PushConfig, Reply, Requester, Role, SigningKey, Skill, StatusUpdate, StoredTask, Task,
        TaskPage, TaskQuery, TaskState, TaskStatus, TaskStore, TaskTooLarge, TrustedKeys, store,
    };
    #[cfg(any(feature = "tasks-postgres", feature = "tasks-sqlite"))]
    pub use meshling_task_store::OpenError;
    #[cfg(feature = "tasks-postgres")]
    pub use meshling_task_store::PostgresStore;
    #[cfg(feature = "tasks-sqlite")]
    pub use meshling_task_store::SqliteStore;
}

/// Bodies, backends and ports, to go with the `http` and `tower` crates.
pub mod http {
    #[cfg(not(target_family = "wasm"))]
    pub use meshling_a2a_http::Listening;
    pub use meshling_a2a_http::{Backend, IntoBackend};
    pub use meshling_carrier::Direct;
    pub use meshling_carrier::{Body, BodyError, BoxError, HeadTimeout, HttpService};
}

/// Using MCP servers, and serving tools: as [`Functions`](mcp::Functions), from an
/// [`Upstream`](mcp::Upstream), or with any [`rmcp::ServerHandler`](mcp::rmcp::ServerHandler).
pub mod mcp {
    #[cfg(not(target_family = "wasm"))]
    pub use meshling_mcp_relay::stop_children;
    pub use meshling_mcp_relay::{
        About, Call, Client, Definition, Elicitor, Error, Functions, Handlers, HandlersBuilder,
        Invocation, Json, List, LogLevel, LogMessage, Object, Progress, Question, Request, Root,
        Task, TaskStatus, Tool, ToolResult, Upstream, UrlQuestion, rmcp,
    };
}

/// Reaching the servers and agents of a workspace directly.
#[cfg(feature = "connections")]
pub mod connections {
    pub use meshling_connections::{
        Connections, Error, Network, NetworkProvider, NetworkService, Overview, Server, Standing,
        Status, UnusedLogin, credentials,
    };
}

/// Being a member of an Agent Mesh.
#[cfg(feature = "mesh")]
pub mod mesh {
    pub use meshling_session::{
        Addressee, Builder, Caller, Clock, ConnectError, Credential, Delegation, Denial,
        EnrollError, EnrollLink, Enrollment, Error, Explanation, FrameError, HttpClient, Ingress,
        LabelError, Labels, Limits, Listing, Member, Mesh, Obstacle, Offer, PathError, Peer,
        PeerId, PublicKey, Resolver, RouterStatus, SavedState, Service, ServiceError, ServiceType,
        Serving, Status, Survey, SyncReport, Task, TaskError, TaskRule, Token, TransportOptions,
        Tuning, Verified, login,
    };
}

/// Sending spans and logs to an OTLP collector, or to Swarmd.
#[cfg(feature = "otlp")]
pub mod telemetry {
    pub use meshling_telemetry::{Error, Telemetry};
}

/// One catalogue of tools and agents from all three ways, for your code or for an MCP harness.
#[cfg(feature = "toolbox")]
pub mod toolbox {
    #[cfg(feature = "mesh")]
    pub use meshling_toolbox::MeshSource;
    pub use meshling_toolbox::{
        BoxFuture, BoxStream, Builder, Call, Catalog, Entry, Error, Failure, Group, Item, Items,
        LeftOut, ModelApi, ModelServer, ModelTools, Models, Notice, Source, Toolbox, User,
    };
}

/// Being an agent on Swarmd.
#[cfg(feature = "swarmd")]
pub mod swarmd {
    pub use meshling_swarmd::{
        Admin, AgentDirectory, Api, Audience, Builder, CardRefresh, Change, Credentials,
        Environment, Error, LlmGateway, McpRelay, McpServer, Models, Platform, Refresh, Server,
        Subscription, Swarmd, Token, TokenError, Uuid, Visibility, correlate, webhook,
    };
}
