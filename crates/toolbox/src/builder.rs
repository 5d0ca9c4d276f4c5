use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use meshling_mcp_relay::MAX_MESSAGE;
use wildmatch::WildMatch;

use crate::{Source, Toolbox, compose::Rules, engine::Timing, pins::Pins};

/// What a [`Toolbox`] is made of.
#[derive(Default)]
#[must_use]
pub struct Builder {
    sources: Vec<Arc<dyn Source>>,
    rules: Rules,
    timing: Timing,
    serving: Serving,
}

/// How the toolbox answers its own MCP clients.
#[derive(Clone, Copy)]
pub(crate) struct Serving {
    pub(crate) message_limit: usize,
    pub(crate) allows_sampling: bool,
    pub(crate) is_progressive: bool,
}

impl Default for Serving {
    fn default() -> Self {
        Self { message_limit: MAX_MESSAGE, allows_sampling: true, is_progressive: false }
    }
}

impl Builder {
    /// Adds a source. Where two tools want one name, the earlier source's has it.
    pub fn source(mut self, source: impl Source) -> Self {
        self.sources.push(Arc::new(source));
        self
    }

    /// Keeps only the tools that match this or another allowed pattern, such as `mesh_calc__*`.
    /// A prompt is matched as a tool is, and a resource as a tool whose name is its URI.
    pub fn allow(mut self, pattern: &str) -> Self {
        self.rules.allowed.push(WildMatch::new(pattern));
        self
    }

    /// Leaves out the tools that match, whatever is allowed. This is also tried on a tool's name
    /// at its server.
    pub fn deny(mut self, pattern: &str) -> Self {
        self.rules.denied.push(WildMatch::new(pattern));
        self
    }

    /// Keeps in `file` a digest of each tool as it is first seen. One that changes is then held
    /// until it is [approved](Toolbox::approve). While the file cannot be used, there are no tools.
    pub fn pins(mut self, file: impl Into<PathBuf>) -> Self {
        self.rules.pins = Some(Pins(file.into()));
        self
    }

    /// How long a listing waits for all of its sources, instead of 10 s.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.timing.deadline = deadline.min(Timing::LONGEST);
        self
    }

    /// How often each source is asked for its servers and agents, instead of every 10 s.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.timing.poll = interval.clamp(Timing::SHORTEST_POLL, Timing::LONGEST);
        self
    }

    /// Connects only to a server that may have the tool called `name`, for a program that calls
    /// no other.
    pub fn only_for(mut self, name: &str) -> Self {
        self.rules.only_for = Some(name.into());
        self
    }

    /// Keeps one MCP server alone, under its own names. `server` is its ID or name in its source,
    /// such as `diary` or `mcp://calc`. With no filters and no pins, a harness is served that server's
    /// own capabilities, lists and errors.
    pub fn only(mut self, server: &str) -> Self {
        self.rules.only = Some(server.into());
        self
    }

    /// Lists to a harness only the local functions, and three tools that search, describe and call the rest.
    pub fn progressive(mut self) -> Self {
        self.serving.is_progressive = true;
        self
    }

    /// Whether servers may use a harness's model, as they may by default.
    pub fn sampling(mut self, is_allowed: bool) -> Self {
        self.serving.allows_sampling = is_allowed;
        self
    }

    /// The largest message that the toolbox exchanges with its own clients, instead of 8 MiB. Each
    /// source has a limit of its own for its servers.
    pub fn message_limit(mut self, bytes: usize) -> Self {
        self.serving.message_limit = bytes;
        self
    }

    /// Starts following the sources. It must be called on a tokio runtime.
    pub fn build(self) -> Toolbox {
        Toolbox::start(self.sources, self.rules, self.timing, self.serving)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.sources.iter().map(|source| source.name()).collect();
        f.debug_struct("Builder")
            .field("sources", &sources)
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
