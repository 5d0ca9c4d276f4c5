//! An agent's tasks, wherever they run.
//!
//! The store holds the truth. Nothing is shown to a caller before it is stored, and each write
//! names the revision that it replaces, so no replica can take back what another has shown.

mod accept;
mod cancel;
mod draining;
mod follow;
mod list;
mod recovery;
mod run;
mod running;
mod slots;
mod upkeep;
mod watchers;
mod webhooks;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(super) use self::{accept::Submission, running::Running};
use self::{
    draining::Servers, slots::Slots, upkeep::Upkeep, watchers::Watchers, webhooks::Deliveries,
};
use super::{fault::Fault, settings::Settings};
use crate::{
    BoxError, Task,
    store::{Append, Entry, StoredTask, Versioned, Write},
};

/// A write is tried again when another got in first, but not for ever.
const MAX_CONFLICTS: usize = 32;
const MAX_DEPTH: usize = 100;

pub(crate) struct Tasks {
    pub(super) settings: Settings,
    /// Cancelled when the agent's last handle is dropped.
    pub(super) stop: CancellationToken,
    slots: Slots,
    servers: Mutex<Servers>,
    watchers: Watchers,
    deliveries: Deliveries,
    upkeep: Upkeep,
    /// Cancelled when `Agent::drain` has ended.
    pub(super) drained: CancellationToken,
}

impl Tasks {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        let (stop, slots, servers, watchers, deliveries, upkeep, drained) = Default::default();
        Arc::new(Self { settings, stop, slots, servers, watchers, deliveries, upkeep, drained })
    }

    pub(super) fn running(&self) -> usize {
        self.slots.all().len()
    }

    /// Always from the store, since a run in this process may not know yet that it is outdated.
    pub(super) async fn get(
        self: &Arc<Self>,
        id: &str,
        caller: Option<&str>,
    ) -> Result<Task, Fault> {
        Ok(self.find(id, caller).await?.stored.task)
    }

    /// A task from the store. Another caller's is as good as absent.
    async fn find(self: &Arc<Self>, id: &str, caller: Option<&str>) -> Result<Versioned, Fault> {
        let read = async || {
            let found = self.load(id).await.map_err(Fault::of_store)?;
            found
                .filter(|found| found.stored.owner.as_deref() == caller)
                .ok_or_else(Fault::no_such_task)
        };
        let found = read().await?;
        if !found.is_due || !self.may_step_in(&found.stored) {
            return Ok(found);
        }
        // A store that cannot be searched is only ever put right in this way.
        self.attend_to(found).await.map_err(Fault::of_store)?;
        read().await
    }

    async fn load(&self, id: &str) -> Result<Option<Versioned>, BoxError> {
        if !is_storable(id) {
            return Ok(None);
        }
        let record = self.settings.store.read(id, 0).await?;
        record.map(|record| Versioned::read(record, None)).transpose()
    }

    /// The write that replaces `revision` with `stored`, with its lease or its expiry.
    fn to_write(&self, stored: &StoredTask, revision: u64) -> Write {
        let mut write = stored.to_write(revision);
        if stored.run.is_some() {
            write.due_in = Some(self.settings.limits.lease);
        }
        if stored.task.status.state.is_terminal() && !stored.owes_push() {
            write.expires_in = Some(self.settings.limits.retention);
        }
        write
    }

    /// Returns whether the write was made.
    async fn write(&self, write: Write) -> Result<bool, BoxError> {
        let (id, revision) = (write.id.clone(), write.revision + 1);
        let is_made = self.settings.store.write(write).await?;
        if is_made {
            self.watchers.tell(&id, revision);
        }
        Ok(is_made)
    }

    /// Makes a change that is not the handler's, such as a new webhook. A running task gets it in
    /// its journal, so that a busy handler cannot keep it out. Returns whether it was made.
    async fn amend(self: &Arc<Self>, found: Versioned, entry: Entry) -> Result<bool, BoxError> {
        let Versioned { mut stored, revision, .. } = found;
        if let Some(run) = stored.run {
            let entry = serde_json::to_string(&[entry])?;
            let append = Append { id: stored.task.id, run, entry, ..Append::default() };
            return self.settings.store.append(append).await;
        }
        stored.apply(entry);
        self.write_and_notify(&stored, self.to_write(&stored, revision)).await
    }

    /// Makes `write`, and then sends the notifications that `stored` owes.
    async fn write_and_notify(
        self: &Arc<Self>,
        stored: &StoredTask,
        write: Write,
    ) -> Result<bool, BoxError> {
        let is_made = self.write(write).await?;
        if is_made && stored.owes_push() {
            self.notify(stored);
        }
        Ok(is_made)
    }
}

/// PostgreSQL's text has no room for a NUL.
fn is_storable(id: &str) -> bool {
    !id.contains('\0')
}

/// Whether `json` could still be read back from inside a snapshot, where serde stops at 128 levels.
fn is_shallow(json: &[u8]) -> bool {
    let (mut depth, mut is_in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_in_string = !is_in_string,
            b'{' | b'[' if !is_in_string && depth == MAX_DEPTH => return false,
            b'{' | b'[' if !is_in_string => depth += 1,
            b'}' | b']' if !is_in_string => depth -= 1,
            _ => {}
        }
    }
    true
}

fn too_many_conflicts() -> Fault {
    Fault::unavailable("the task is being changed by too many requests at once")
}
