//! A [`TaskStore`] in the shape of a [`SharedStore`], for the one agent that owns it.

use std::{
    hash::{BuildHasher, RandomState},
    panic::AssertUnwindSafe,
    time::Duration,
};

use futures::{FutureExt, future::ready};
use tokio::sync::{Mutex, MutexGuard};

use super::{
    Append, Filter, Matches, MemoryStore, Record, SharedStore, StoreResult, StoredTask, TaskStore,
    Write,
};
use crate::{BoxError, dialect::to_json};

const LOCKS: usize = 256;
const RECENT_TASKS: usize = 8192;
const RECENT_BYTES: usize = 64 * 1024 * 1024;

/// Snapshots go to the user's store. Leases, journals and revisions stay in memory.
pub(crate) struct Exclusive<S> {
    store: S,
    recent: MemoryStore,
    /// One is held from checking a task's revision to having saved the next.
    locks: [Mutex<()>; LOCKS],
    hasher: RandomState,
}

impl<S: TaskStore> Exclusive<S> {
    pub(crate) fn new(store: S) -> Self {
        Self {
            store,
            recent: MemoryStore::new(RECENT_TASKS, RECENT_BYTES),
            locks: std::array::from_fn(|_| Mutex::new(())),
            hasher: RandomState::new(),
        }
    }

    async fn lock(&self, id: &str) -> MutexGuard<'_, ()> {
        self.locks[self.hasher.hash_one(id) as usize % LOCKS].lock().await
    }
}

impl<S: TaskStore> SharedStore for Exclusive<S> {
    fn write(&self, mut write: Write) -> StoreResult<'_, bool> {
        Box::pin(async move {
            let _lock = self.lock(&write.id).await;
            // What is not in memory has no lease, and `read` has said whether it is due.
            let (_, is_in_memory) = self.recent.revision_and_has_snapshot(&write.id);
            write.must_be_due &= is_in_memory;
            if !self.recent.accepts(&write) {
                return Ok(false);
            }
            // No lease outlives this process.
            let stored = StoredTask { run: None, ..serde_json::from_str(&write.snapshot)? };
            let is_settled = stored.is_settled();
            match without_panic(async { self.store.save(stored).await }).await {
                Ok(()) if write.due_in.is_none() => write.snapshot = String::new(),
                Ok(()) => {}
                // The store may never take this answer, and its caller should have it all the same.
                Err(error) if is_settled && is_in_memory => {
                    tracing::error!(%error, task = write.id, "could not save a task, which is kept in memory only");
                }
                Err(error) => return Err(error),
            }
            self.recent.put(write);
            Ok(true)
        })
    }

    fn append(&self, append: Append) -> StoreResult<'_, bool> {
        Box::pin(async move {
            let _lock = self.lock(&append.id).await;
            self.recent.append(append).await
        })
    }

    fn read<'a>(&'a self, id: &'a str, after: u64) -> StoreResult<'a, Option<Record>> {
        Box::pin(async move {
            let _lock = self.lock(id).await;
            let (revision, is_in_memory) = self.recent.revision_and_has_snapshot(id);
            if is_in_memory {
                return self.recent.read(id, after).await;
            }
            let loaded = without_panic(async { self.store.load(id).await }).await?;
            Ok(loaded.map(|stored| Record {
                revision,
                snapshot: Some(to_json(&stored)),
                entries: Vec::new(),
                is_due: !stored.is_settled() || stored.owes_push(),
            }))
        })
    }

    fn revisions(&self, ids: Vec<String>) -> StoreResult<'_, Vec<(String, u64)>> {
        let revised = |id: String| {
            let (revision, _) = self.recent.revision_and_has_snapshot(&id);
            (id, revision)
        };
        ready(Ok(ids.into_iter().map(revised).collect())).boxed()
    }

    fn renew(&self, held: Vec<(String, String)>, lease: Duration) -> StoreResult<'_, Vec<String>> {
        self.recent.renew(held, lease)
    }

    fn due(&self, limit: usize) -> StoreResult<'_, Vec<String>> {
        self.recent.due(limit)
    }

    fn list(&self, _: Filter) -> StoreResult<'_, Matches> {
        ready(Err("a TaskStore cannot be listed".into())).boxed()
    }

    fn remove_expired(&self) -> StoreResult<'_, bool> {
        // How long its tasks are kept is the store's own business.
        ready(Ok(false)).boxed()
    }
}

async fn without_panic<T>(work: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err("the store panicked".into()))
}
