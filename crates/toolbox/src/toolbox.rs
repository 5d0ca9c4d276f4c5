use std::{fmt, sync::Arc};

use futures::future::join_all;
use meshling_carrier::{CarrierError, Outcome};
use serde::Serialize;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Builder, Call, Catalog, Entry, Error, Models, Source,
    compose::Rules,
    engine::{Engine, Timing},
    personal::{self, Views},
};

/// The tools of any mix of sources, kept current. It is a cheap clone, and stops following its
/// sources when the last clone is dropped.
///
/// It is also an MCP server: see [`serve_stdio`](Self::serve_stdio) and [`serve_http`](Self::serve_http),
/// or use it as any other [`rmcp::ServerHandler`].
#[derive(Clone)]
pub struct Toolbox {
    shared: Arc<Shared>,
    user: Option<Arc<str>>,
}

struct Shared {
    engine: Arc<Engine>,
    views: Views,
    models: Models,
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

    /// Prepares a call, as [`Catalog::call`] does. Unless the tool takes the user's own login, it
    /// waits for no source but the tool's own.
    pub fn call(&self, name: &str, arguments: impl Serialize) -> Call {
        let (toolbox, name) = (self.clone(), name.to_owned());
        Call::new(Box::pin(async move { toolbox.find(&name).await }), self.user.clone(), arguments)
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

    async fn find(&self, name: &str) -> Result<Entry, Error> {
        let common = self
            .shared
            .engine
            .published_when(|now| now.is_whole() || now.contents.entries.contains_key(name))
            .await;
        match common.contents.entries.get(name) {
            Some(entry) => Ok(entry.clone()),
            None => self.catalog().await.get(name).cloned(),
        }
    }

    pub(crate) fn start(sources: Vec<Arc<dyn Source>>, rules: Rules, timing: Timing) -> Self {
        let models = Models::new(sources.clone(), timing.deadline);
        let (engine, _tasks) = Engine::start(sources, rules, timing);
        Self {
            shared: Arc::new(Shared { engine, views: Views::default(), models, _tasks }),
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
