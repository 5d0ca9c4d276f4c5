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
    message_limit: Option<usize>,
}

impl Builder {
    /// Adds a source. Where two tools want one name, the earlier source's has it.
    pub fn source(mut self, source: impl Source) -> Self {
        self.sources.push(Arc::new(source));
        self
    }

    /// Keeps only the tools that match this or another allowed pattern, such as `mesh_calc__*`.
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

    /// The largest message that the toolbox exchanges with its own clients, instead of 8 MiB. Each
    /// source has a limit of its own for its servers.
    pub fn message_limit(mut self, bytes: usize) -> Self {
        self.message_limit = Some(bytes);
        self
    }

    /// Starts following the sources. It must be called on a tokio runtime.
    pub fn build(self) -> Toolbox {
        Toolbox::start(
            self.sources,
            self.rules,
            self.timing,
            self.message_limit.unwrap_or(MAX_MESSAGE),
        )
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
