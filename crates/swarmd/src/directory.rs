use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{Error, Subscription, Swarmd};

type OnChange = Arc<dyn Fn(&Change) + Send + Sync>;

/// The agents that this one may call, kept fresh by polling, for when webhooks cannot reach it.
/// Dropping its last clone stops that.
#[derive(Clone)]
pub struct AgentDirectory {
    list: List,
    interval: Duration,
    worker: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
}

#[derive(Clone)]
struct List {
    swarmd: Swarmd,
    agents: Arc<Mutex<Arc<[Subscription]>>>,
    /// Keeps a slow fetch from replacing a newer one.
    fetching: Arc<tokio::sync::Mutex<()>>,
    on_change: Option<OnChange>,
}

/// How a directory's agents differ from the last time. One of the two is not empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The IDs that are new.
    pub added: BTreeSet<Uuid>,
    /// The IDs that are gone.
    pub removed: BTreeSet<Uuid>,
}

impl AgentDirectory {
    /// An empty directory, which polls once it is started.
    pub fn new(swarmd: &Swarmd) -> Self {
        let list = List {
            swarmd: swarmd.clone(),
            agents: Arc::default(),
            fetching: Arc::default(),
            on_change: None,
        };
        Self { list, interval: Duration::from_mins(1), worker: Arc::default() }
    }

    /// The pause after each fetch, instead of a minute.
    #[must_use]
    pub fn with_interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Tells `callback` of each change, the first load included, once the new list is in place.
    /// It must not block.
    #[must_use]
    pub fn on_change(mut self, callback: impl Fn(&Change) + Send + Sync + 'static) -> Self {
        self.list.on_change = Some(Arc::new(callback));
        self
    }

    /// Fetches the list, and goes on doing so in the background. A fetch that fails is logged, and
    /// the list stays. If it is running already, this does nothing.
    pub async fn start(&self) {
        if self.is_running() {
            return;
        }
        self.list.fetch_or_log().await;
        let (list, interval) = (self.list.clone(), self.interval);
        self.worker.lock().get_or_insert_with(|| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    tokio::time::sleep(interval).await;
                    list.fetch_or_log().await;
                }
            }))
        });
    }

    /// Stops polling, and waits until it has stopped.
    pub async fn close(&self) {
        let Some(worker) = self.worker.lock().take() else { return };
        worker.abort();
        worker.await.ok();
    }

    /// Whether it is polling.
    pub fn is_running(&self) -> bool {
        self.worker.lock().is_some()
    }

    /// Fetches the list now.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.list.fetch().await
    }

    /// The agents, as of the last good fetch.
    pub fn agents(&self) -> Arc<[Subscription]> {
        self.list.agents.lock().clone()
    }

    /// The first agent with exactly this name.
    pub fn get(&self, name: &str) -> Option<Subscription> {
        self.agents().iter().find(|agent| agent.name == name).cloned()
    }
}

impl List {
    async fn fetch(&self) -> Result<(), Error> {
        let _fetching = self.fetching.lock().await;
        let ids = |agents: &[Subscription]| {
            agents.iter().map(|agent| agent.agent_id).collect::<BTreeSet<_>>()
        };
        let agents = self.swarmd.subscriptions().await?;
        let now = ids(&agents);
        let before = ids(&std::mem::replace(&mut *self.agents.lock(), agents.into()));

        let change = Change { added: &now - &before, removed: &before - &now };
        if let Some(callback) = self.on_change.as_ref().filter(|_| now != before)
            && catch_unwind(AssertUnwindSafe(|| callback(&change))).is_err()
        {
            tracing::error!("a directory's callback panicked");
        }
        Ok(())
    }

    async fn fetch_or_log(&self) {
        if let Err(error) = self.fetch().await {
            tracing::warn!(%error, "could not fetch the subscriptions");
        }
    }
}

impl fmt::Debug for AgentDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentDirectory").field("agents", &self.agents()).finish_non_exhaustive()
    }
}
