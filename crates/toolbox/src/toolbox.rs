use std::{fmt, sync::Arc};

use futures::future::join_all;
use meshling_carrier::{CarrierError, Outcome};
use meshling_mcp_relay::{self as mcp, Json};
use serde::Serialize;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Builder, Call, Catalog, Entry, Error, Models, Source,
    compose::{Offering, Rules},
    engine::{Engine, Published, Timing},
    personal::{self, Views},
};

/// The tools of any mix of sources, kept current. It is a cheap clone, and stops following its
/// sources when the last clone is dropped.
///
/// It is also an MCP server: see [`serve_stdio`](Self::serve_stdio) and [`serve_http`](Self::serve_http),
/// which change nothing on the way. As an [`rmcp::ServerHandler`], it passes on what rmcp's types can
/// hold, and other content as text.
#[derive(Clone)]
pub struct Toolbox {
    shared: Arc<Shared>,
    user: Option<Arc<str>>,
}

struct Shared {
    engine: Arc<Engine>,
    views: Views,
    models: Models,
    message_limit: usize,
    _tasks: JoinSet<()>,
}

impl Toolbox {
    /// A toolbox with no sources yet.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The tools as they are now. Right after the start, this waits for the sources' first
    /// answers, up to the deadline.
    pub async fn catalog(&self) -> Catalog {
        let Shared { engine, views, .. } = &*self.shared;
        let common = engine.published_when(|published| published.is_whole()).await;
        let contents = match &self.user {
            Some(user) => views.of(user, engine, common).await,
            None => common.contents,
        };
        Catalog { contents, user: self.user.clone() }
    }

    /// Prepares a call, as [`Catalog::call`] does. It waits for the tool's own server to start, even
    /// past the deadline. Unless the tool takes the user's own login, it waits for no other.
    pub fn call(&self, name: &str, arguments: impl Serialize) -> Call {
        self.call_with(name, Json::arguments(arguments))
    }

    /// Waits until the tools differ from those of `since`.
    pub async fn changed(&self, since: &Catalog) -> Catalog {
        let mut published = self.shared.engine.published.subscribe();
        loop {
            published.mark_unchanged();
            let catalog = self.catalog().await;
            if !catalog.has_same_tools(since) {
                return catalog;
            }
            // Nothing announces a user's login.
            let patience = if self.user.is_some() { personal::RETRY } else { Timing::LONGEST };
            timeout(patience, published.changed()).await.ok();
        }
    }

    /// Asks every source and server again, and waits for them up to the deadline.
    pub async fn refresh(&self) -> Catalog {
        let Shared { engine, views, .. } = &*self.shared;
        join_all((0..engine.sources.len()).map(|index| engine.refresh(index))).await;
        views.clear();
        self.catalog().await
    }

    /// A handle whose calls are for this person. Its catalogue adds the servers that take each
    /// user's own login.
    #[must_use]
    pub fn as_user(&self, user: &str) -> Self {
        Self { shared: self.shared.clone(), user: Some(user.into()) }
    }

    /// Pins a [held](Catalog::held) tool as `entry` defines it, which lets it back in.
    pub async fn approve(&self, entry: &Entry) -> Result<Catalog, Error> {
        if let Some(pins) = self.shared.engine.rules.pins.clone() {
            let entry = entry.clone();
            let approving = tokio::task::spawn_blocking(move || pins.approve(&entry));
            approving.await.map_err(|error| CarrierError::new(Outcome::NeverSent, error))??;
        }
        Ok(self.refresh().await)
    }

    /// The sources' models, as one OpenAI-compatible API.
    pub fn models(&self) -> Models {
        self.shared.models.clone()
    }

    /// Closes every source, for all of its other handles too.
    pub async fn close(&self) {
        self.shared.engine.stopped.cancel();
        join_all(self.shared.engine.sources.iter().map(|followed| followed.source.close())).await;
    }

    pub(crate) fn call_with(&self, name: &str, arguments: Result<Json, mcp::Error>) -> Call {
        let toolbox = self.clone();
        let name = name.to_owned();
        let entry = Box::pin(async move { toolbox.find(&name).await });
        Call::new(entry, self.shared.engine.timing.deadline, self.user.clone(), arguments)
    }

    pub(crate) fn message_limit(&self) -> usize {
        self.shared.message_limit
    }

    async fn find(&self, name: &str) -> Result<Entry, Error> {
        let Shared { engine, views, .. } = &*self.shared;
        let is_starting = |server: &Offering| matches!(server.failure, Some(Error::Late(_)));
        let is_settled = |now: &Published| {
            now.contents.get(name).is_some()
                || (now.is_whole() && !now.unlisted(name).any(is_starting))
        };
        let common = engine.published_when(is_settled).await;
        if let Some(entry) = common.contents.get(name) {
            return Ok(entry.clone());
        }
        if let Some(user) = &self.user {
            views.start_servers_for(user, name, &common).await;
        }
        self.catalog().await.get(name).cloned().map_err(|unknown| {
            let failed = common.unlisted(name).find_map(|server| {
                let cause = server.failure.clone().filter(|cause| !cause.is_denial())?;
                let group = &server.live.group;
                (!group.is_personal).then(|| Error::Unavailable {
                    group: group.label.to_string(),
                    cause: cause.into(),
                })
            });
            failed.unwrap_or(unknown)
        })
    }

    pub(crate) fn start(
        sources: Vec<Arc<dyn Source>>,
        rules: Rules,
        timing: Timing,
        message_limit: usize,
    ) -> Self {
        let models = Models::new(sources.clone(), timing.deadline);
        let (engine, _tasks) = Engine::start(sources, rules, timing);
        Self {
            shared: Arc::new(Shared {
                engine,
                views: Views::default(),
                models,
                message_limit,
                _tasks,
            }),
            user: None,
        }
    }
}

impl fmt::Debug for Toolbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> =
            self.shared.engine.sources.iter().map(|followed| followed.source.name()).collect();
        f.debug_struct("Toolbox").field("sources", &sources).field("user", &self.user).finish()
    }
}
