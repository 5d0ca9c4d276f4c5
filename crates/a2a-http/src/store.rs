//! Where an agent keeps its tasks.
//!
//! A [`SharedStore`] can serve several replicas, and keeps each chunk as it is written. A
//! [`TaskStore`] is two methods, for one agent alone. [`MemoryStore`] is both.

mod exclusive;
mod memory;
mod shared;
mod stored;

pub(crate) use self::{
    exclusive::Exclusive,
    stored::{Entry, Versioned, Webhook},
};
pub use self::{
    memory::MemoryStore,
    shared::{Append, Filter, Matches, Position, Record, SharedStore, StoreResult, Write},
    stored::StoredTask,
};
use crate::BoxError;

/// Where one [`Agent`](crate::Agent) keeps its tasks. It saves each one as it starts, at each
/// checkpoint, and when it has ended or needs the caller. One agent owns such a store, so a task
/// there that it is not running has lost its owner. Its tasks cannot be listed.
///
/// For replicas, there is [`SharedStore`].
pub trait TaskStore: Send + Sync + 'static {
    /// Adds a task, or replaces the one with its ID.
    fn save(&self, task: StoredTask) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// The task with this ID, if it is still kept.
    fn load(&self, id: &str) -> impl Future<Output = Result<Option<StoredTask>, BoxError>> + Send;
}
