use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{BoxError, Task};

/// Where an [`Agent`](crate::Agent) keeps its tasks. It saves each one as it starts, and again when
/// it has ended or needs the caller. One agent owns a store: a task there that it is not running
/// counts as failed.
pub trait TaskStore: Send + Sync + 'static {
    /// Adds a task, or replaces the one with its ID.
    fn save(&self, task: StoredTask) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// The task with this ID, if it is still kept.
    fn load(&self, id: &str) -> impl Future<Output = Result<Option<StoredTask>, BoxError>> + Send;
}

/// A task, and whose it is. A store can keep it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredTask {
    /// The task.
    pub task: Task,
    /// The [`Requester`](crate::Requester) that started it.
    pub owner: Option<String>,
}

/// Tasks in memory. When it is full, the least recently used one is forgotten.
#[derive(Clone, Debug)]
pub struct MemoryStore {
    max_tasks: usize,
    max_bytes: usize,
    kept: Arc<Mutex<Kept>>,
}

#[derive(Debug)]
struct Kept {
    json: LruCache<String, Vec<u8>>,
    bytes: usize,
}

impl MemoryStore {
    /// Room for so many tasks, and so many bytes of their JSON. The default is 10,000 and 64 MiB.
    pub fn new(max_tasks: usize, max_bytes: usize) -> Self {
        Self {
            max_tasks,
            max_bytes,
            kept: Arc::new(Mutex::new(Kept { json: LruCache::unbounded(), bytes: 0 })),
        }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(10_000, 64 * 1024 * 1024)
    }
}

impl TaskStore for MemoryStore {
    async fn save(&self, task: StoredTask) -> Result<(), BoxError> {
        let json = serde_json::to_vec(&task)?;
        let mut kept = self.kept.lock();
        kept.bytes += json.len();
        kept.bytes -= kept.json.put(task.task.id, json).map_or(0, |old| old.len());
        while kept.json.len() > self.max_tasks || kept.bytes > self.max_bytes {
            kept.bytes -= kept.json.pop_lru().map_or(0, |(_, old)| old.len());
        }
        Ok(())
    }

    async fn load(&self, id: &str) -> Result<Option<StoredTask>, BoxError> {
        Ok(self.kept.lock().json.get(id).map(|json| serde_json::from_slice(json)).transpose()?)
    }
}

/// [`TaskStore`] as a trait object.
pub(super) trait AnyStore: Send + Sync {
    fn put(&self, task: StoredTask) -> BoxFuture<'_, Result<(), BoxError>>;
    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<StoredTask>, BoxError>>;
}

impl<S: TaskStore> AnyStore for S {
    fn put(&self, task: StoredTask) -> BoxFuture<'_, Result<(), BoxError>> {
        self.save(task).boxed()
    }

    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<StoredTask>, BoxError>> {
        self.load(id).boxed()
    }
}
