//! How a server that is closing waits for the tasks of the agents behind it.
//!
//! The server puts its [`Drain`] in each request's extensions, so it reaches an agent through any
//! router or layer.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::agent::Tasks;

/// One server's side of draining.
#[derive(Clone, Default)]
pub(crate) struct Drain(Arc<Shared>);

#[derive(Default)]
struct Shared {
    agents: Mutex<Vec<Weak<Tasks>>>,
    begun: CancellationToken,
    ended: CancellationToken,
}

impl Drain {
    /// Has [`run`](Self::run) wait for `tasks` too. Returns whether they are new to it.
    pub(crate) fn include(&self, tasks: &Arc<Tasks>) -> bool {
        let mut agents = self.0.agents.lock();
        let is_new = !agents.iter().any(|known| known.as_ptr() == Arc::as_ptr(tasks));
        if is_new {
            agents.retain(|known| known.strong_count() > 0);
            agents.push(Arc::downgrade(tasks));
        }
        is_new
    }

    pub(crate) async fn run(&self) {
        self.0.begun.cancel();
        let agents: Vec<_> = self.0.agents.lock().iter().filter_map(Weak::upgrade).collect();
        join_all(agents.iter().map(|tasks| tasks.drain(Some(self)))).await;
        self.0.ended.cancel();
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.0.begun.is_cancelled()
    }

    pub(crate) async fn ended(&self) {
        self.0.ended.cancelled().await;
    }
}

impl PartialEq for Drain {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drain").field("has_begun", &self.has_begun()).finish()
    }
}
