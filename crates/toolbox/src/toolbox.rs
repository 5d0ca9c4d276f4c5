use std::{
    fmt,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use meshling_carrier::{CarrierError, Outcome};
use meshling_mcp_relay::{self as mcp, Handlers, Json};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Builder, Call, Catalog, Entry, Error, Models, Source,
    builder::Serving,
    compose::{Offering, Rules},
    engine::{Engine, Published, Timing},
    group::Live,
    personal::{self, Views},
    pins::Pin,
    uris::Uris,
};

/// A harness gets sessions of its own, so a toolbox that is served at once must not start every
/// server a second time. Any other starts them at its first use, or after this.
const WARM_UP_DELAY: Duration = Duration::from_millis(100);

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
    common: Arc<Common>,
    handlers: Handlers,
    engine: OnceLock<(Arc<Engine>, JoinSet<()>)>,
    views: Views,
}

/// What a toolbox has in common with those that [`Toolbox::with_handlers`] makes of it.
struct Common {
    sources: Vec<Arc<dyn Source>>,
    rules: Arc<Rules>,
    timing: Timing,
    serving: Serving,
    models: Models,
    skips_warm_up: AtomicBool,
    /// Each that has started, so that a refresh reaches every harness.
    engines: Mutex<Vec<Weak<Engine>>>,
    closed: CancellationToken,
}

impl Toolbox {
    /// A toolbox with no sources yet.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The tools as they are now. Right after the start, this waits for the sources' first
    /// answers, up to the deadline.
    pub async fn catalog(&self) -> Catalog {
        let engine = self.engine();
        let views = &self.shared.views;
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
        let mut published = self.engine().published.subscribe();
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
        let engine = self.engine();
        let sources = 0..engine.sources.len();
        for other in self.shared.common.engines.lock().iter().filter_map(Weak::upgrade) {
            if !Arc::ptr_eq(&other, engine) {
                sources.clone().for_each(|index| _ = other.ask_again(index));
            }
        }
        join_all(sources.map(|index| engine.refresh(index))).await;
        self.shared.views.clear();
        self.catalog().await
    }

    /// A handle whose calls are for this person. Its catalogue adds the servers that take each
    /// user's own login.
    #[must_use]
    pub fn as_user(&self, user: &str) -> Self {
        Self { shared: self.shared.clone(), user: Some(user.into()) }
    }

    /// A toolbox of the same sources, whose servers' questions and log messages go to `handlers`. It has
    /// sessions of its own, and so child servers of its own, and a server may show it other tools.
    #[must_use]
    pub fn with_handlers(&self, handlers: Handlers) -> Self {
        self.skip_warm_up();
        Self::of(self.shared.common.clone(), handlers, self.user.clone())
    }

    /// Pins a [held](Catalog::held) tool as `entry` defines it, which lets it back in.
    pub async fn approve(&self, entry: &Entry) -> Result<Catalog, Error> {
        let group = entry.0.live.pin_key.clone();
        self.rules()
            .approve(Pin { group, name: entry.own_name().into(), digest: entry.digest() })
            .await?;
        Ok(self.refresh().await)
    }

    /// The sources' models, as one OpenAI-compatible API.
    pub fn models(&self) -> Models {
        self.shared.common.models.clone()
    }

    /// Closes every source, for all of its other handles too.
    pub async fn close(&self) {
        self.shared.common.closed.cancel();
        join_all(self.shared.common.sources.iter().map(|source| source.close())).await;
    }

    pub(crate) fn call_with(&self, name: &str, arguments: Result<Json, mcp::Error>) -> Call {
        let toolbox = self.clone();
        let name = name.to_owned();
        let entry = Box::pin(async move { toolbox.find(&name).await });
        Call::new(entry, self.timing().deadline, self.user.clone(), arguments)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        let start = || {
            let Common { sources, rules, timing, engines, closed, .. } = &*self.shared.common;
            let handlers = self.shared.handlers.clone();
            let (engine, tasks) =
                Engine::start(sources, rules.clone(), *timing, handlers, closed.clone());
            let mut engines = engines.lock();
            engines.retain(|engine| engine.strong_count() > 0);
            engines.push(Arc::downgrade(&engine));
            (engine, tasks)
        };
        &self.shared.engine.get_or_init(start).0
    }

    pub(crate) fn has_started(&self) -> bool {
        self.shared.engine.get().is_some()
    }

    pub(crate) fn user(&self) -> Option<Arc<str>> {
        self.user.clone()
    }

    pub(crate) fn rules(&self) -> &Arc<Rules> {
        &self.shared.common.rules
    }

    pub(crate) fn uris(&self) -> &Uris {
        &self.rules().uris
    }

    pub(crate) fn timing(&self) -> Timing {
        self.shared.common.timing
    }

    pub(crate) fn serving(&self) -> Serving {
        self.shared.common.serving
    }

    pub(crate) fn skip_warm_up(&self) {
        self.shared.common.skips_warm_up.store(true, Ordering::Relaxed);
    }

    /// The server that [`Builder::only`] names.
    pub(crate) async fn only_server(&self) -> Result<Arc<Live>, Error> {
        let is_found = |now: &Published| {
            now.listings.offerings.iter().any(|one| one.live.group.failure.is_none())
        };
        let listings = self
            .engine()
            .published_when(|now| now.listings.is_surveyed || is_found(now))
            .await
            .listings;
        let mut message = format!(
            "there is no MCP server {:?}",
            self.rules().only.as_deref().unwrap_or_default()
        );
        for Offering { live, .. } in &listings.offerings {
            let Some(error) = &live.group.failure else { return Ok(live.clone()) };
            message += &format!("; {} is failing: {error}", live.group.label);
        }
        for failure in &listings.failures {
            message += &format!("; {} is failing: {}", failure.source, failure.error);
        }
        tracing::warn!("{message}");
        Err(CarrierError::new(Outcome::NeverSent, message).into())
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Entry, Error> {
        let engine = self.engine();
        let views = &self.shared.views;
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
        serving: Serving,
    ) -> Self {
        let models = Models::new(sources.clone(), timing.deadline);
        let (skips_warm_up, engines, closed) = Default::default();
        let common = Common {
            sources,
            rules: rules.into(),
            timing,
            serving,
            models,
            skips_warm_up,
            engines,
            closed,
        };
        let toolbox = Self::of(common.into(), Handlers::default(), None);
        let shared = Arc::downgrade(&toolbox.shared);
        tokio::spawn(async move {
            tokio::time::sleep(WARM_UP_DELAY).await;
            if let Some(shared) = shared
                .upgrade()
                .filter(|shared| !shared.common.skips_warm_up.load(Ordering::Relaxed))
            {
                Self { shared, user: None }.engine();
            }
        });
        toolbox
    }

    fn of(common: Arc<Common>, handlers: Handlers, user: Option<Arc<str>>) -> Self {
        let shared = Shared { common, handlers, engine: OnceLock::new(), views: Views::default() };
        Self { shared: shared.into(), user }
    }
}

impl fmt::Debug for Toolbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> =
            self.shared.common.sources.iter().map(|source| source.name()).collect();
        f.debug_struct("Toolbox").field("sources", &sources).field("user", &self.user).finish()
    }
}
