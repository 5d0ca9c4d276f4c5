//! What replicas need of a store. It never looks inside the text that it keeps.

use std::time::Duration;

use futures::future::BoxFuture;

use crate::BoxError;

/// What each method of a [`SharedStore`] returns.
pub type StoreResult<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// Tasks that several agents can share.
///
/// A task is a snapshot, and a journal of the entries that were appended since. Each write and
/// each entry raises its revision by one. A running task names its run, and is due when that run's
/// lease lapses. Any other is due when a push notification should be tried.
///
/// Each method must be atomic, and durable once it returns. Times count on the store's own clock,
/// so the replicas' clocks need not agree. A method that hangs must give up by itself.
pub trait SharedStore: Send + Sync + 'static {
    /// Replaces a task's snapshot and empties its journal. Returns `false`, and changes nothing,
    /// if the task is not as `write` expects.
    fn write(&self, write: Write) -> StoreResult<'_, bool>;

    /// Adds to a task's journal. Returns `false`, and changes nothing, if the task is not as
    /// `append` expects.
    fn append(&self, append: Append) -> StoreResult<'_, bool>;

    /// What has been stored of a task after the revision `after`. With 0, that is all of it.
    fn read<'a>(&'a self, id: &'a str, after: u64) -> StoreResult<'a, Option<Record>>;

    /// Each of these tasks that is kept, with its revision.
    fn revisions(&self, ids: Vec<String>) -> StoreResult<'_, Vec<(String, u64)>>;

    /// Given tasks as pairs of ID and run, makes each that still has that run due after `lease`,
    /// and returns those runs. No revision changes.
    fn renew(&self, held: Vec<(String, String)>, lease: Duration) -> StoreResult<'_, Vec<String>>;

    /// Up to `limit` tasks that are due. If there are more it picks at random, so that those which
    /// stay due cannot hide the rest.
    fn due(&self, limit: usize) -> StoreResult<'_, Vec<String>>;

    /// The tasks that `filter` lets through, from the highest position down.
    fn list(&self, filter: Filter) -> StoreResult<'_, Matches>;

    /// Forgets tasks that have expired, with their journals. Returns whether there may be more.
    fn remove_expired(&self) -> StoreResult<'_, bool>;
}

/// A new snapshot of a task, with what the store needs to find it again.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Write {
    /// The task.
    pub id: String,
    /// The revision that the task must have. With 0 it must not exist.
    pub revision: u64,
    /// Whether the task must also be due.
    pub must_be_due: bool,
    /// What [`SharedStore::read`] gives back.
    pub snapshot: String,
    /// Who started it.
    pub owner: Option<String>,
    /// Its conversation.
    pub context_id: String,
    /// The name of its state.
    pub state: String,
    /// The time in its status, in milliseconds since 1970.
    pub changed_at: i64,
    /// The run that holds it, while it is running.
    pub run: Option<String>,
    /// When it is due, if ever.
    pub due_in: Option<Duration>,
    /// When it expires, if ever.
    pub expires_in: Option<Duration>,
}

/// An entry for a running task's journal.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Append {
    /// The task.
    pub id: String,
    /// The run that must hold it.
    pub run: String,
    /// The revision that it must have, if that matters.
    pub revision: Option<u64>,
    /// What [`SharedStore::read`] gives back.
    pub entry: String,
    /// The new time in its status, if that has changed.
    pub changed_at: Option<i64>,
}

/// A task as it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its revision now.
    pub revision: u64,
    /// Its snapshot, if that was written after the revision that the reader has.
    pub snapshot: Option<String>,
    /// The entries after that revision, in order.
    pub entries: Vec<String>,
    /// Whether it is due.
    pub is_due: bool,
}

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Whose tasks.
    pub owner: String,
    /// Only those of this conversation.
    pub context_id: Option<String>,
    /// Only those in this state.
    pub state: Option<String>,
    /// Only those whose status has this time or a later one.
    pub changed_since: Option<i64>,
    /// Only those at a lower position. It does not narrow the total.
    pub below: Option<Position>,
    /// How many at most.
    pub limit: usize,
}

/// Where a task stands in a list. Positions are ordered by time, and then by the bytes of the ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The time in its status, in milliseconds since 1970.
    pub changed_at: i64,
    /// The task.
    pub id: String,
}

/// What a [`Filter`] has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matches {
    /// One page of tasks.
    pub page: Vec<Position>,
    /// How many there are on all pages together.
    pub total: u64,
}
