//! One run of a handler, and storing what it does.

use std::{
    future::poll_fn, panic::AssertUnwindSafe, pin::pin, sync::OnceLock, task::Poll, time::Duration,
};

use futures::FutureExt;
use meshling_carrier::CallReport;
use meshling_runtime::time::{Instant, sleep};

use super::{
    running::{Interruption, Running},
    slots::Slot,
};
use crate::{
    Answer, BoxError, Job, TaskState, TaskStatus,
    agent::settings::{Handler, StoreKind},
    dialect::to_json,
    store::{Append, Entry, Versioned, Write},
};

/// A journal is folded into a new snapshot when it outgrows both this and the snapshot.
const MIN_JOURNAL: usize = 64 * 1024;
const MAX_AMENDMENTS: u64 = 16;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(super) const STOPPED: &str = "The agent stopped before the task had ended.";

/// How a run leaves its task.
enum Ending {
    Settled(Box<TaskStatus>),
    /// For another replica to resume.
    HandedOver,
    /// Another run has it already.
    Lost,
}

/// How much of a run is in the store.
enum Stored {
    SoFar,
    ToTheEnd,
    /// No more can be, since the task is another run's now.
    Lost,
}

/// Stores one run's changes, in order.
struct Recorder<'a> {
    slot: &'a Slot,
    snapshot_bytes: usize,
    journal_bytes: usize,
    /// How many entries others have added to the journal.
    amendments: u64,
    /// After a failed write, nobody knows whether the store has it. A snapshot is right either way.
    needs_snapshot: bool,
}

impl Slot {
    /// Makes the write that gives the task to this run. Returns `false` if another got in first.
    pub(super) async fn claim(&self, write: Write) -> Result<bool, BoxError> {
        let asked_at = Instant::now();
        let is_ours = self.tasks.write(write).await?;
        if is_ours {
            self.running.extend_lease(asked_at, self.tasks.settings.limits.lease);
            self.mark_claimed();
        }
        Ok(is_ours)
    }

    /// Runs `handler` on a task that has been claimed with a snapshot of `snapshot_bytes`.
    pub(super) async fn run(self, handler: Handler, job: Job, snapshot_bytes: usize) {
        let ending = OnceLock::new();
        let handling = async {
            let report = CallReport::task(&self.running.id).to("agent");
            let ended = self.handle(handler, job).await;
            report.end_as(match &ended {
                Ending::Settled(status) => status.state.as_str(),
                Ending::HandedOver | Ending::Lost => "moved",
            });
            ending.set(ended).ok();
            self.running.changed.notify_one();
        };
        let recorder = Recorder {
            slot: &self,
            snapshot_bytes,
            journal_bytes: 0,
            amendments: 0,
            needs_snapshot: false,
        };
        tokio::join!(biased; handling, recorder.record(&ending));
    }

    async fn handle(&self, handler: Handler, job: Job) -> Ending {
        let running = &self.running;
        let work =
            AssertUnwindSafe(while_leased(running, async { handler(job).await })).catch_unwind();
        let mut answer = match running.interrupted.run_until_cancelled(work).await {
            Some(ended) => {
                ended.unwrap_or_else(|_| Err("it panicked".into())).unwrap_or_else(|error| {
                    tracing::warn!(%error, "an agent's handler failed");
                    Answer::failed("The agent failed.")
                })
            }
            None => match running.interruption() {
                Interruption::Cancel => Answer::canceled(),
                Interruption::Stop if self.tasks.settings.resume.is_some() => {
                    return Ending::HandedOver;
                }
                Interruption::Stop => Answer::failed(STOPPED),
                Interruption::Lost => return Ending::Lost,
            },
        };
        if answer.state == TaskState::Completed
            && !answer.is_message
            && let Err(error) = running.append(std::mem::take(&mut answer.parts), true)
        {
            answer = Answer::failed(error.to_string());
        }
        Ending::Settled(running.conclude(answer.state, answer.parts, answer.is_message).into())
    }
}

/// Polls `work` only while its lease holds. After that another replica may take the task, so the
/// handler stands still until the lease is renewed or known to be lost.
async fn while_leased<T>(running: &Running, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        running.renewed.register(context.waker());
        if running.lease_left().is_zero() { Poll::Pending } else { work.as_mut().poll(context) }
    })
    .await
}

impl Recorder<'_> {
    async fn record(mut self, ending: &OnceLock<Ending>) {
        let Slot { tasks, running } = self.slot;
        loop {
            running.changed.notified().await;
            let mut pause = FIRST_RETRY;
            loop {
                match self.store(ending).await {
                    Ok(Stored::SoFar) => break,
                    Ok(Stored::ToTheEnd) => return,
                    Ok(Stored::Lost) => return running.interrupt(Interruption::Lost),
                    Err(error) => {
                        self.needs_snapshot = true;
                        if pause == FIRST_RETRY {
                            tracing::error!(%error, task = running.id, "could not save a task; trying on");
                        }
                    }
                }
                // Its lease will lapse, and whoever has the store then puts the task right.
                if tasks.stop.is_cancelled() {
                    return;
                }
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_RETRY);
            }
        }
    }

    /// Stores what is pending, and the ending once there is one.
    async fn store(&mut self, ending: &OnceLock<Ending>) -> Result<Stored, BoxError> {
        // With nothing to store, the run was woken because another replica has changed its task.
        let mut is_behind = self.is_idle(ending.get());
        loop {
            if is_behind && !self.catch_up().await? {
                return Ok(Stored::Lost);
            }
            // Looked at after each wait. A last chunk that was stored without its ending would be
            // written again by a resumed run.
            let ending = ending.get();
            if matches!(ending, Some(Ending::Lost)) {
                return Ok(Stored::Lost);
            }
            if self.is_idle(ending) || self.try_store(ending).await? {
                return Ok(if ending.is_some() { Stored::ToTheEnd } else { Stored::SoFar });
            }
            is_behind = true;
        }
    }

    fn is_idle(&self, ending: Option<&Ending>) -> bool {
        ending.is_none() && !self.needs_snapshot && !self.slot.running.has_pending()
    }

    /// Returns `false` if another write got in first.
    async fn try_store(&mut self, ending: Option<&Ending>) -> Result<bool, BoxError> {
        let Slot { tasks, running } = self.slot;
        // A store with no journal gets only snapshots, and a checkpoint must reach it.
        let keeps_journal = tasks.settings.store_kind != StoreKind::Exclusive;
        let (entry, changed_at) = running.begin_storing(|entries| {
            let has_checkpoint = entries.iter().any(|entry| matches!(entry, Entry::Checkpoint(_)));
            let suits_journal = ending.is_none() && (keeps_journal || !has_checkpoint);
            let changed_at = entries.iter().rev().find_map(|entry| match entry {
                Entry::Progress(status) => Some(status.millis()),
                _ => None,
            });
            (suits_journal.then(|| to_json(&entries)), changed_at)
        });
        let room = self.snapshot_bytes.max(MIN_JOURNAL).saturating_sub(self.journal_bytes);
        let Some(entry) = entry.filter(|entry| !self.needs_snapshot && entry.len() <= room) else {
            return self.write_snapshot(ending).await;
        };

        let (bytes, revision) = (entry.len(), Some(running.revision()));
        let append = Append {
            id: running.id.clone(),
            run: running.run.clone(),
            revision,
            entry,
            changed_at,
        };
        let is_made = tasks.settings.store.append(append).await?;
        if is_made {
            self.journal_bytes += bytes;
            running.show_stored(None);
        }
        Ok(is_made)
    }

    async fn write_snapshot(&mut self, ending: Option<&Ending>) -> Result<bool, BoxError> {
        let Slot { tasks, running } = self.slot;
        let mut stored = running.with_in_flight();
        match ending {
            Some(Ending::Settled(status)) => stored.settle(TaskStatus::clone(status)),
            Some(_) => stored.run = None,
            None => {}
        }
        let write = tasks.to_write(&stored, running.revision());
        let bytes = write.snapshot.len();
        let is_made = tasks.write_and_notify(&stored, write).await?;
        if is_made {
            self.snapshot_bytes = bytes;
            self.journal_bytes = 0;
            self.amendments = 0;
            self.needs_snapshot = false;
            running.show_stored(stored.is_settled().then_some(stored.task.status));
        }
        Ok(is_made)
    }

    /// Reads what others have added. Returns whether the task is still this run's.
    async fn catch_up(&mut self) -> Result<bool, BoxError> {
        let Slot { tasks, running } = self.slot;
        let found = tasks.load(&running.id).await?;
        match found.filter(|found| found.stored.run.as_ref() == Some(&running.run)) {
            Some(Versioned { stored, revision, .. }) => {
                self.amendments += revision.saturating_sub(running.revision());
                self.needs_snapshot |= self.amendments > MAX_AMENDMENTS;
                running.adopt(stored, revision);
            }
            None => return Ok(false),
        }
        Ok(true)
    }
}
