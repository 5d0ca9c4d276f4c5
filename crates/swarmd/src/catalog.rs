//! Everything that has been granted, as one list of tools for a model.

mod agent_tool;
mod discovery;

use std::{collections::BTreeMap, sync::Arc};

use meshling_a2a_http as a2a;
use meshling_mcp_relay::{self as mcp, Tool, ToolResult};
use serde::Serialize;
use tokio::sync::{Mutex, watch};

pub use self::agent_tool::reply_text;
use self::discovery::Discovered;
use crate::{Error, McpServer, Subscription, Swarmd};

/// The subscribed agents and the tools of the granted MCP servers, at one moment. It is a cheap
/// clone and never changes, so a turn keeps the one that it began with.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    entries: Arc<BTreeMap<String, Entry>>,
    failures: Arc<[Failure]>,
}

/// One tool of a [`Catalog`].
#[derive(Clone, Debug)]
pub struct Entry {
    tool: Tool,
    target: Target,
}

#[derive(Clone, Debug)]
enum Target {
    Agent { subscription: Subscription, client: a2a::Client },
    Mcp { server: Arc<McpServer>, name: String, client: mcp::Client },
}

/// What stands behind an [`Entry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source<'a> {
    /// An agent, which takes one string, `prompt`.
    Agent(&'a Subscription),
    /// An MCP server, and its own name for the tool.
    Mcp(&'a McpServer, &'a str),
}

/// A part of a refresh that failed. It keeps its last good tools, unless its grant is gone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The server that failed, or `None` for the registry.
    pub server: Option<McpServer>,
    /// Why.
    pub error: Error,
}

#[derive(Debug, Default)]
pub(crate) struct Catalogs {
    current: watch::Sender<Catalog>,
    /// Its lock keeps a slow refresh from replacing a newer one.
    discovered: Mutex<Discovered>,
}

impl Swarmd {
    /// The catalogue as the last [`refresh`](Self::refresh) left it. Before the first, it is empty.
    pub fn catalog(&self) -> Catalog {
        self.catalogs.current.borrow().clone()
    }

    /// Follows the catalogue.
    pub fn watch(&self) -> watch::Receiver<Catalog> {
        self.catalogs.current.subscribe()
    }

    /// Looks the grants and their tools up again. Whatever could be learnt replaces the
    /// catalogue, even if the registry failed in part, which is an error. A server that fails is
    /// only among the catalogue's [`failures`](Catalog::failures).
    pub async fn refresh(&self) -> Result<Catalog, Error> {
        let mut discovered = self.catalogs.discovered.lock().await;
        let failures = discovered.renew(self).await?;
        self.kept.forget_cards();
        let catalog =
            Catalog { entries: discovered.entries(self).into(), failures: failures.into() };
        self.catalogs.current.send_replace(catalog.clone());
        match catalog.failures.iter().find(|failure| failure.server.is_none()) {
            Some(failure) => Err(failure.error.clone()),
            None => Ok(catalog),
        }
    }
}

impl Catalog {
    /// Every tool, by name.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.entries.values()
    }

    /// The tool with this name.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// Calls the tool with this name, as [`Entry::call`] does.
    pub async fn call(&self, name: &str, arguments: impl Serialize) -> Result<ToolResult, Error> {
        let unknown = || Error::Unknown {
            kind: "tool",
            name: name.into(),
            known: self.entries.keys().cloned().collect(),
        };
        self.get(name).ok_or_else(unknown)?.call(arguments).await
    }

    /// What went wrong in the refresh that made it.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }
}

impl Entry {
    /// Its name in the catalogue, which model APIs accept.
    pub fn name(&self) -> &str {
        &self.tool.name
    }

    /// Its name, description and schema.
    pub fn tool(&self) -> &Tool {
        &self.tool
    }

    /// What stands behind it.
    pub fn source(&self) -> Source<'_> {
        match &self.target {
            Target::Agent { subscription, .. } => Source::Agent(subscription),
            Target::Mcp { server, name, .. } => Source::Mcp(server, name),
        }
    }

    /// Calls it, at most once. An agent's result has its text, and its whole reply as structured
    /// content; any state but `completed` makes it an error result.
    pub async fn call(&self, arguments: impl Serialize) -> Result<ToolResult, Error> {
        match &self.target {
            Target::Agent { client, .. } => agent_tool::call(client, arguments).await,
            Target::Mcp { client, name, .. } => Ok(client.call(name, arguments).await?),
        }
    }
}
