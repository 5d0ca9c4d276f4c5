//! Tasks in this process's memory.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::ready};
use lru::LruCache;
use meshling_runtime::time::Instant;
use parking_lot::Mutex;

use super::{
    Append, Filter, Matches, Position, Record, SharedStore, StoreResult, StoredTask, TaskStore,
    Versioned, Write,
};
use crate::BoxError;

/// Tasks in memory, which its clones share. When it is full, the caller that takes up the most of
/// it loses its least recently used task. Running tasks do not count, and are never forgotten.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Kept>>);

struct Kept {
    max_tasks: usize,
    max_bytes: usize,
    rows: HashMap<String, Row>,
    /// How many tasks are not running, and their size.
    count: usize,
    bytes: usize,
    /// What each caller has that is not running, and so may be forgotten.
    holdings: HashMap<Option<String>, Holding>,
    /// The callers by their shares, so that the largest is found at once.
    shares: BTreeSet<(u128, Option<String>)>,
    deadlines: HashMap<String, Instant>,
}

struct Row {
    /// Its revision is the one that the snapshot replaced.
    write: Write,
    journal: Vec<String>,
    expires_at: Option<Instant>,
}

struct Holding {
    tasks: LruCache<String, ()>,
    share: u128,
}

impl MemoryStore {
    /// Room for so many tasks, and so many bytes of their JSON. The default is 10,000 and 64 MiB.
    pub fn new(max_tasks: usize, max_bytes: usize) -> Self {
        let (rows, holdings, shares, deadlines) = Default::default();
        let kept =
            Kept { max_tasks, max_bytes, rows, count: 0, bytes: 0, holdings, shares, deadlines };
        Self(Arc::new(kept.into()))
    }

    /// A task's revision, and whether its snapshot has anything in it.
    pub(super) fn revision_and_has_snapshot(&self, id: &str) -> (u64, bool) {
        let kept = self.0.lock();
        (kept.revision(id), kept.rows.get(id).is_some_and(|row| !row.write.snapshot.is_empty()))
    }

    /// Whether `write` would be made.
    pub(super) fn accepts(&self, write: &Write) -> bool {
        self.0.lock().accepts(write)
    }

    /// Makes `write`, whatever has happened to its task.
    pub(super) fn put(&self, write: Write) {
        self.0.lock().put(write);
    }

    fn with<T: Send + 'static>(&self, act: impl FnOnce(&mut Kept) -> T) -> StoreResult<'static, T> {
        ready(Ok(act(&mut self.0.lock()))).boxed()
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(10_000, 64 * 1024 * 1024)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kept = self.0.lock();
        f.debug_struct("MemoryStore").field("tasks", &kept.rows.len()).finish_non_exhaustive()
    }
}

impl TaskStore for MemoryStore {
    async fn save(&self, mut task: StoredTask) -> Result<(), BoxError> {
        // A task that is handed in like this has no lease.
        task.run = None;
        let mut kept = self.0.lock();
        let write = task.to_write(kept.revision(&task.task.id));
        kept.put(write);
        Ok(())
    }

    async fn load(&self, id: &str) -> Result<Option<StoredTask>, BoxError> {
        let record = self.0.lock().read(id, 0);
        record.map(|record| Ok(Versioned::read(record, None)?.stored)).transpose()
    }
}

impl SharedStore for MemoryStore {
    fn write(&self, write: Write) -> StoreResult<'_, bool> {
        self.with(|kept| {
            let is_accepted = kept.accepts(&write);
            if is_accepted {
                kept.put(write);
            }
            is_accepted
        })
    }

    fn append(&self, append: Append) -> StoreResult<'_, bool> {
        self.with(|kept| {
            let is_expected = |row: &&mut Row| {
                row.write.run.as_ref() == Some(&append.run)
                    && append.revision.is_none_or(|revision| revision == row.revision())
            };
            let Some(row) = kept.rows.get_mut(&append.id).filter(is_expected) else { return false };
            row.write.changed_at = append.changed_at.unwrap_or(row.write.changed_at);
            row.journal.push(append.entry);
            true
        })
    }

    fn read<'a>(&'a self, id: &'a str, after: u64) -> StoreResult<'a, Option<Record>> {
        self.with(|kept| kept.read(id, after))
    }

    fn revisions(&self, ids: Vec<String>) -> StoreResult<'_, Vec<(String, u64)>> {
        self.with(|kept| {
            let revised = |id| kept.rows.get(&id).map(|row| (id, row.revision()));
            ids.into_iter().filter_map(revised).collect()
        })
    }

    fn renew(&self, held: Vec<(String, String)>, lease: Duration) -> StoreResult<'_, Vec<String>> {
        self.with(|kept| {
            let renewed = |(id, run): (String, String)| {
                kept.rows.get(&id).filter(|row| row.write.run.as_ref() == Some(&run))?;
                kept.deadlines.insert(id, Instant::now().checked_add(lease)?);
                Some(run)
            };
            held.into_iter().filter_map(renewed).collect()
        })
    }

    fn due(&self, limit: usize) -> StoreResult<'_, Vec<String>> {
        self.with(|kept| {
            let now = Instant::now();
            let mut due: Vec<_> = kept.deadlines.iter().filter(|(_, at)| **at <= now).collect();
            let shuffle = RandomState::new();
            due.sort_by_cached_key(|(id, _)| shuffle.hash_one(id));
            due.into_iter().take(limit).map(|(id, _)| id.clone()).collect()
        })
    }

    fn list(&self, filter: Filter) -> StoreResult<'_, Matches> {
        let passes = |write: &&Write| {
            write.owner.as_ref() == Some(&filter.owner)
                && filter.context_id.as_ref().is_none_or(|id| *id == write.context_id)
                && filter.state.as_ref().is_none_or(|state| *state == write.state)
                && filter.changed_since.is_none_or(|since| write.changed_at >= since)
        };
        let position =
            |write: &Write| Position { changed_at: write.changed_at, id: write.id.clone() };
        self.with(|kept| {
            let mut page: Vec<_> =
                kept.rows.values().map(|row| &row.write).filter(passes).map(position).collect();
            let total = page.len() as u64;
            page.retain(|position| filter.below.as_ref().is_none_or(|below| position < below));
            page.sort_unstable_by(|one, other| other.cmp(one));
            page.truncate(filter.limit);
            Matches { page, total }
        })
    }

    fn remove_expired(&self) -> StoreResult<'_, bool> {
        self.with(|kept| {
            let now = Instant::now();
            let expired =
                kept.rows.values().filter(|row| row.expires_at.is_some_and(|at| at <= now));
            let ids: Vec<_> = expired.map(|row| row.write.id.clone()).collect();
            ids.iter().for_each(|id| kept.remove(id));
            false
        })
    }
}

impl Kept {
    fn revision(&self, id: &str) -> u64 {
        self.rows.get(id).map_or(0, Row::revision)
    }

    fn is_due(&self, id: &str) -> bool {
        self.deadlines.get(id).is_some_and(|at| *at <= Instant::now())
    }

    fn accepts(&self, write: &Write) -> bool {
        self.revision(&write.id) == write.revision && (!write.must_be_due || self.is_due(&write.id))
    }

    fn read(&mut self, id: &str, after: u64) -> Option<Record> {
        let row = self.rows.get(id)?;
        if let Some(holding) = self.holdings.get_mut(&row.write.owner) {
            holding.tasks.promote(id);
        }
        let seen = after.checked_sub(row.write.revision + 1);
        Some(Record {
            revision: row.revision(),
            snapshot: seen.is_none().then(|| row.write.snapshot.clone()),
            entries: row.journal.iter().skip(seen.unwrap_or(0) as usize).cloned().collect(),
            is_due: self.is_due(id),
        })
    }

    fn put(&mut self, write: Write) {
        self.remove(&write.id);
        let after = |wait: Option<Duration>| Instant::now().checked_add(wait?);
        self.deadlines.extend(after(write.due_in).map(|at| (write.id.clone(), at)));
        if write.run.is_none() {
            self.count += 1;
            self.bytes += write.snapshot.len();
            while (self.count > self.max_tasks || self.bytes > self.max_bytes)
                && let Some(id) = self.next_to_forget()
            {
                self.remove(&id);
            }
            let share = self.share_of(&write);
            self.change_holding(&write.owner, |holding| {
                holding.tasks.put(write.id.clone(), ());
                holding.share += share;
            });
        }
        let expires_at = after(write.expires_in);
        self.rows.insert(write.id.clone(), Row { write, journal: Vec::new(), expires_at });
    }

    fn next_to_forget(&self) -> Option<String> {
        let (_, owner) = self.shares.last()?;
        Some(self.holdings.get(owner)?.tasks.peek_lru()?.0.clone())
    }

    fn remove(&mut self, id: &str) {
        let Some(Row { write, .. }) = self.rows.remove(id) else { return };
        self.deadlines.remove(id);
        if write.run.is_none() {
            self.count -= 1;
            self.bytes -= write.snapshot.len();
            let share = self.share_of(&write);
            self.change_holding(&write.owner, |holding| {
                holding.tasks.pop(id);
                holding.share -= share;
            });
        }
    }

    /// The part of the bytes that it takes, plus the part of the places, on a common scale.
    fn share_of(&self, write: &Write) -> u128 {
        write.snapshot.len() as u128 * self.max_tasks as u128 + self.max_bytes as u128
    }

    fn change_holding(&mut self, owner: &Option<String>, change: impl FnOnce(&mut Holding)) {
        let empty = || Holding { tasks: LruCache::unbounded(), share: 0 };
        let holding = self.holdings.entry(owner.clone()).or_insert_with(empty);
        let mut ranked = (holding.share, owner.clone());
        self.shares.remove(&ranked);
        change(holding);
        ranked.0 = holding.share;
        if holding.tasks.is_empty() {
            self.holdings.remove(owner);
        } else {
            self.shares.insert(ranked);
        }
    }
}

impl Row {
    fn revision(&self) -> u64 {
        self.write.revision + 1 + self.journal.len() as u64
    }
}
