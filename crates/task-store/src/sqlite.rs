//! Tasks in a SQLite file.

mod worker;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use meshling_a2a_http::{
    BoxError,
    store::{Append, Filter, Matches, Position, Record, SharedStore, StoreResult, Write},
};
use rusqlite::{Connection, OptionalExtension, params};

use self::worker::Worker;
use crate::{EXPIRY_BATCH, OpenError};

/// The snapshot comes last, so that a long one is not read to get at the other columns.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS meshling_tasks (
        id TEXT PRIMARY KEY, revision INTEGER NOT NULL, snapshot_revision INTEGER NOT NULL,
        owner TEXT, context_id TEXT NOT NULL, state TEXT NOT NULL, changed_at INTEGER NOT NULL,
        run TEXT, due_at INTEGER, expires_at INTEGER, snapshot TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS meshling_tasks_owner ON meshling_tasks (owner, changed_at, id) WHERE owner IS NOT NULL;
    CREATE INDEX IF NOT EXISTS meshling_tasks_due ON meshling_tasks (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX IF NOT EXISTS meshling_tasks_expiry ON meshling_tasks (expires_at) WHERE expires_at IS NOT NULL;
    CREATE TABLE IF NOT EXISTS meshling_task_journal (
        id TEXT NOT NULL, revision INTEGER NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (id, revision));";
const MATCHING: &str = "FROM meshling_tasks WHERE owner = ?1 AND (?2 IS NULL OR context_id = ?2)
    AND (?3 IS NULL OR state = ?3) AND (?4 IS NULL OR changed_at >= ?4)";

/// One agent's tasks in a SQLite file. Processes on one machine may share it, as the old and the
/// new one do during a restart. It must not be on a network drive.
#[derive(Clone)]
pub struct SqliteStore {
    path: PathBuf,
    worker: Worker,
}

impl SqliteStore {
    /// Opens the file, or makes it and its folder. Only this user can read a new one.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = path.as_ref().to_owned();
        let opened = path.clone();
        match Worker::start(move || open(&opened)).await {
            Ok(worker) => Ok(Self { path, worker }),
            Err(cause) => Err(OpenError::new(path.display(), &cause)),
        }
    }
}

impl SharedStore for SqliteStore {
    fn write(&self, write: Write) -> StoreResult<'_, bool> {
        self.worker.change(move |database| {
            let Write { id, revision, must_be_due, snapshot, owner, context_id, state, changed_at, run, .. } = &write;
            let sql = match revision {
                0 => "INSERT OR IGNORE INTO meshling_tasks VALUES (?1, ?2 + 1, ?2 + 1, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
                _ => "UPDATE meshling_tasks SET revision = ?2 + 1, snapshot_revision = ?2 + 1, owner = ?3,
                      context_id = ?4, state = ?5, changed_at = ?6, run = ?7, due_at = ?8, expires_at = ?9,
                      snapshot = ?10 WHERE id = ?1 AND revision = ?2",
            };
            let is_due = "SELECT 1 FROM meshling_tasks WHERE id = ?1 AND due_at <= ?2";
            if *must_be_due && !database.prepare_cached(is_due)?.exists(params![id, now()])? {
                return Ok(false);
            }
            let (due_at, expires_at) = (write.due_in.map(after), write.expires_in.map(after));
            let row = params![id, *revision as i64, owner, context_id, state, changed_at, run, due_at, expires_at, snapshot];
            let is_made = database.prepare_cached(sql)?.execute(row)? == 1;
            if is_made && *revision > 0 {
                database.prepare_cached("DELETE FROM meshling_task_journal WHERE id = ?1")?.execute([id])?;
            }
            Ok(is_made)
        })
    }

    fn append(&self, append: Append) -> StoreResult<'_, bool> {
        self.worker.change(move |database| {
            let Append { id, run, entry, changed_at, .. } = &append;
            let raise = "UPDATE meshling_tasks SET revision = revision + 1, changed_at = coalesce(?4, changed_at)
                         WHERE id = ?1 AND run = ?2 AND (?3 IS NULL OR revision = ?3) RETURNING revision";
            let expected = params![id, run, append.revision.map(|revision| revision as i64), changed_at];
            let raised = database.prepare_cached(raise)?.query_row(expected, |row| row.get::<_, i64>(0));
            let Some(revision) = raised.optional()? else { return Ok(false) };
            let insert = "INSERT INTO meshling_task_journal VALUES (?1, ?2, ?3)";
            database.prepare_cached(insert)?.execute(params![id, revision, entry])?;
            Ok(true)
        })
    }

    fn read<'a>(&'a self, id: &'a str, after: u64) -> StoreResult<'a, Option<Record>> {
        let (id, after) = (id.to_owned(), after as i64);
        self.worker.read(move |database| {
            let task = "SELECT revision, CASE WHEN snapshot_revision > ?2 THEN snapshot END,
                        coalesce(due_at <= ?3, 0) FROM meshling_tasks WHERE id = ?1";
            let journal = "SELECT entry FROM meshling_task_journal WHERE id = ?1 AND revision > ?2 ORDER BY revision";
            let mut journal = database.prepare_cached(journal)?;
            let entries = journal.query_map(params![id, after], |row| row.get(0))?.collect::<Result<_, _>>()?;
            let record = database.prepare_cached(task)?.query_row(params![id, after, now()], |row| {
                let revision = row.get::<_, i64>(0)? as u64;
                Ok(Record { revision, snapshot: row.get(1)?, entries, is_due: row.get(2)? })
            });
            record.optional()
        })
    }

    fn revisions(&self, ids: Vec<String>) -> StoreResult<'_, Vec<(String, u64)>> {
        self.worker.read(move |database| {
            let mut select =
                database.prepare_cached("SELECT revision FROM meshling_tasks WHERE id = ?1")?;
            let mut found = Vec::new();
            for id in ids {
                let revision = select.query_row([&id], |row| row.get::<_, i64>(0)).optional()?;
                found.extend(revision.map(|revision| (id, revision as u64)));
            }
            Ok(found)
        })
    }

    fn renew(&self, held: Vec<(String, String)>, lease: Duration) -> StoreResult<'_, Vec<String>> {
        self.worker.change(move |database| {
            let renew = "UPDATE meshling_tasks SET due_at = ?3 WHERE id = ?1 AND run = ?2";
            let mut renew = database.prepare_cached(renew)?;
            let mut renewed = Vec::new();
            for (id, run) in held {
                if renew.execute(params![id, run, after(lease)])? == 1 {
                    renewed.push(run);
                }
            }
            Ok(renewed)
        })
    }

    fn due(&self, limit: usize) -> StoreResult<'_, Vec<String>> {
        self.worker.read(move |database| {
            let select =
                "SELECT id FROM meshling_tasks WHERE due_at <= ?1 ORDER BY random() LIMIT ?2";
            database
                .prepare_cached(select)?
                .query_map([now(), limit as i64], |row| row.get(0))?
                .collect()
        })
    }

    fn list(&self, filter: Filter) -> StoreResult<'_, Matches> {
        self.worker.read(move |database| {
            let Filter { owner, context_id, state, changed_since, below, limit, .. } = filter;
            let mut count = database.prepare_cached(&format!("SELECT count(*) {MATCHING}"))?;
            let total: i64 = count.query_row(params![owner, context_id, state, changed_since], |row| row.get(0))?;
            let Position { changed_at, id } = below.unwrap_or(Position { changed_at: i64::MAX, id: String::new() });
            let mut select = database.prepare_cached(&format!(
                "SELECT changed_at, id {MATCHING} AND (changed_at, id) < (?5, ?6) ORDER BY changed_at DESC, id DESC LIMIT ?7"
            ))?;
            let wanted = params![owner, context_id, state, changed_since, changed_at, id, limit as i64];
            let page = select.query_map(wanted, |row| Ok(Position { changed_at: row.get(0)?, id: row.get(1)? }))?;
            Ok(Matches { page: page.collect::<Result<_, _>>()?, total: total as u64 })
        })
    }

    fn remove_expired(&self) -> StoreResult<'_, bool> {
        // Only a running task has a journal, and that never expires.
        self.worker.change(|database| {
            let delete = "DELETE FROM meshling_tasks WHERE rowid IN
                          (SELECT rowid FROM meshling_tasks WHERE expires_at <= ?1 LIMIT ?2)";
            Ok(database.execute(delete, [now(), EXPIRY_BATCH])? as i64 == EXPIRY_BATCH)
        })
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.path).finish()
    }
}

fn open(path: &Path) -> Result<Connection, BoxError> {
    // SQLite would make it readable by all. Its journals take the mode of this file.
    if !path.exists() {
        let path = std::path::absolute(path)?;
        std::fs::create_dir_all(path.parent().ok_or("it has no folder")?)?;
        meshling_atomic_file::create(&path, b"")?;
    }
    let mut database = Connection::open(path)?;
    database.busy_timeout(Duration::from_secs(5))?;
    // This does not wait for another process that is doing the same, whose success is as good.
    database.pragma_update(None, "journal_mode", "WAL").ok();
    // With less, a power cut could take back what a caller has been told.
    database.pragma_update(None, "synchronous", "FULL")?;
    let transaction =
        database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    transaction.execute_batch(SCHEMA)?;
    transaction.commit()?;
    Ok(database)
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn after(wait: Duration) -> i64 {
    now().saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}
