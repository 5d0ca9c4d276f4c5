//! A task whose handler is at work in this process: what is stored of it, and what is about to be.

use std::{sync::Arc, time::Duration};

use futures::task::AtomicWaker;
use meshling_runtime::time::Instant;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Notify, broadcast};
use tokio_util::sync::CancellationToken;

use super::is_shallow;
use crate::{
    Artifact, ArtifactUpdate, Event, Part, StatusUpdate, Task, TaskState, TaskStatus, TaskTooLarge,
    drain::Drain,
    store::{Entry, StoredTask},
};

/// A stream that falls further behind is brought up to date from the task itself.
const BACKLOG: usize = 64;
const ANSWER_ID: &str = "answer";

pub(crate) struct Running {
    pub(super) id: String,
    pub(super) run: String,
    pub(crate) owner: Option<String>,
    pub(super) origin: Origin,
    max_bytes: usize,
    state: Mutex<State>,
    /// Tells the run that there is something to store, or to read from the store.
    pub(super) changed: Notify,
    /// Tells a handler that waits at a checkpoint that more has been stored.
    stored: Notify,
    /// Wakes a handler that was paused for want of a lease.
    pub(super) renewed: AtomicWaker,
    pub(super) interrupted: CancellationToken,
    ended: CancellationToken,
}

/// How a run came about, which decides who waits for it when closing.
#[derive(PartialEq)]
pub(super) enum Origin {
    /// A request, through this server if it is one of ours.
    Request(Option<Drain>),
    Resumed,
}

/// Why a handler is dropped before its end.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    Cancel,
    /// The agent is stopping.
    Stop,
    /// The task is another run's now.
    Lost,
}

struct State {
    /// What the store has, and so what callers may be shown.
    shown: StoredTask,
    /// The revision that `shown` is known to be complete up to.
    shown_revision: u64,
    /// The revision that the next write is to replace.
    revision: u64,
    /// What the handler has done since. The first `in_flight` are being stored.
    pending: Vec<Entry>,
    in_flight: usize,
    entries_stored: usize,
    bytes: usize,
    is_concluded: bool,
    interruption: Option<Interruption>,
    /// The handler may run until then.
    lease_end: Instant,
    is_message: bool,
    is_seen_to_end: bool,
    /// Most tasks are never followed.
    events: Option<broadcast::Sender<Arc<Event>>>,
}

impl Running {
    /// `stored` names its run, and has `bytes` of JSON. It is to be the revision after `replaces`.
    pub(super) fn new(
        stored: StoredTask,
        replaces: u64,
        bytes: usize,
        max_bytes: usize,
        origin: Origin,
        interrupted: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: stored.task.id.clone(),
            run: stored.run.clone().unwrap_or_default(),
            owner: stored.owner.clone(),
            origin,
            max_bytes,
            state: Mutex::new(State {
                shown: stored,
                shown_revision: replaces + 1,
                revision: replaces + 1,
                pending: Vec::new(),
                in_flight: 0,
                entries_stored: 0,
                bytes,
                is_concluded: false,
                interruption: None,
                lease_end: Instant::now(),
                is_message: false,
                is_seen_to_end: false,
                events: None,
            }),
            changed: Notify::new(),
            stored: Notify::new(),
            renewed: AtomicWaker::new(),
            interrupted,
            ended: CancellationToken::new(),
        })
    }
}

/// The handler's side.
impl Running {
    /// The task with all that the handler has done, stored or not.
    pub(crate) fn draft(&self) -> StoredTask {
        let state = self.state.lock();
        state.with_pending(state.pending.len())
    }

    pub(crate) fn report(&self, note: String) {
        let mut state = self.state.lock();
        if state.is_concluded || note.len() > self.max_bytes / 2 {
            return;
        }
        // While the store is down, notes must not pile up.
        if state.pending.len() > state.in_flight + BACKLOG {
            state.pending.pop_if(|last| matches!(last, Entry::Progress(_)));
        }
        let status = state.shown.task.status_saying(TaskState::Working, vec![note.into()]);
        state.pending.push(Entry::Progress(status));
        self.changed.notify_one();
    }

    pub(crate) fn append(&self, parts: Vec<Part>, is_last: bool) -> Result<(), TaskTooLarge> {
        self.add(Artifact::unnamed(ANSWER_ID.into(), parts), is_last)
    }

    /// Adds an artifact, or more parts to the one with its ID.
    pub(crate) fn add(&self, artifact: Artifact, is_last: bool) -> Result<(), TaskTooLarge> {
        let mut state = self.state.lock();
        if state.is_concluded || artifact.parts.is_empty() {
            return Ok(());
        }
        state.bytes = self.grown(state.bytes, &artifact)?;
        state.pending.push(Entry::Chunk { artifact, is_last });
        self.changed.notify_one();
        Ok(())
    }

    pub(crate) async fn checkpoint(&self, checkpoint: Value) -> Result<(), TaskTooLarge> {
        let target = {
            let mut state = self.state.lock();
            if state.is_concluded {
                return Ok(());
            }
            self.grown(state.bytes, &checkpoint)?;
            state.pending.push(Entry::Checkpoint(checkpoint));
            state.entries_stored + state.pending.len()
        };
        self.changed.notify_one();
        loop {
            let stored = self.stored.notified();
            if self.state.lock().entries_stored >= target || self.ended.is_cancelled() {
                return Ok(());
            }
            stored.await;
        }
    }

    fn grown(&self, bytes: usize, by: &impl Serialize) -> Result<usize, TaskTooLarge> {
        let json = serde_json::to_vec(by).ok().filter(|json| is_shallow(json));
        let total = json.map(|json| bytes + json.len());
        total.filter(|&total| total <= self.max_bytes).ok_or(TaskTooLarge { limit: self.max_bytes })
    }
}

/// The callers' side.
impl Running {
    pub(crate) fn shown(&self) -> Task {
        self.state.lock().shown.task.clone()
    }

    /// Whether the handler has answered with a plain message.
    pub(crate) fn is_message(&self) -> bool {
        self.state.lock().is_message
    }

    /// Waits until this run is over. The task may go on in another.
    pub(crate) async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Notes that a caller has been given the task's end, so closing need not wait for its poll.
    pub(crate) fn mark_seen_to_end(&self) {
        self.state.lock().is_seen_to_end = true;
    }

    pub(super) fn is_seen_to_end(&self) -> bool {
        self.state.lock().is_seen_to_end
    }

    /// The task as it stands, and each event after that until this run is over.
    pub(super) fn subscribe(&self) -> (Task, broadcast::Receiver<Arc<Event>>) {
        let mut state = self.state.lock();
        let events = match self.ended.is_cancelled() {
            true => broadcast::Sender::new(1).subscribe(),
            false => {
                state.events.get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe()
            }
        };
        (state.shown.task.clone(), events)
    }

    pub(super) fn interrupt(&self, why: Interruption) {
        self.state.lock().interruption.get_or_insert(why);
        self.interrupted.cancel();
    }
}

/// The run's side.
impl Running {
    pub(super) fn interruption(&self) -> Interruption {
        self.state.lock().interruption.unwrap_or(Interruption::Stop)
    }

    pub(super) fn revision(&self) -> u64 {
        self.state.lock().revision
    }

    pub(super) fn shown_revision(&self) -> u64 {
        self.state.lock().shown_revision
    }

    pub(super) fn lease_left(&self) -> Duration {
        self.state.lock().lease_end.saturating_duration_since(Instant::now())
    }

    /// The store has granted `lease`, in answer to a request that left at `asked_at`.
    pub(super) fn extend_lease(&self, asked_at: Instant, lease: Duration) {
        let mut state = self.state.lock();
        let was_paused = state.lease_end <= Instant::now();
        // A tenth is left for clocks that run at different speeds, and for a poll that is under way.
        state.lease_end = state.lease_end.max(asked_at + lease - lease / 10);
        drop(state);
        if was_paused {
            self.renewed.wake();
        }
    }

    /// Takes nothing more from the handler, and gives the status in which `parts` leave the task.
    pub(super) fn conclude(&self, to: TaskState, parts: Vec<Part>, is_message: bool) -> TaskStatus {
        let mut state = self.state.lock();
        state.is_concluded = true;
        if let Err(error) = self.grown(state.bytes, &parts) {
            return state
                .shown
                .task
                .status_saying(TaskState::Failed, vec![error.to_string().into()]);
        }
        state.is_message = is_message && state.pending.is_empty() && state.entries_stored == 0;
        state.shown.task.status_saying(to, parts)
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.state.lock().pending.is_empty()
    }

    /// Starts on storing what is pending, and shows it to `read`.
    pub(super) fn begin_storing<T>(&self, read: impl FnOnce(&[Entry]) -> T) -> T {
        let mut state = self.state.lock();
        state.in_flight = state.pending.len();
        read(&state.pending)
    }

    /// The task as it will be once the entries in flight are stored.
    pub(super) fn with_in_flight(&self) -> StoredTask {
        let state = self.state.lock();
        state.with_pending(state.in_flight)
    }

    /// Shows callers the entries that were in flight, and then the status that settles the task.
    pub(super) fn show_stored(&self, settled: Option<TaskStatus>) {
        let mut state = self.state.lock();
        let count = std::mem::take(&mut state.in_flight);
        state.revision += 1;
        state.shown_revision = state.revision;
        state.entries_stored += count;
        let stored: Vec<_> = state.pending.drain(..count).collect();
        for entry in stored.into_iter().chain(settled.map(Entry::Progress)) {
            state.show(entry);
        }
        self.stored.notify_waiters();
    }

    /// Takes over what others have added to the task in the store.
    pub(super) fn adopt(&self, stored: StoredTask, revision: u64) {
        let mut state = self.state.lock();
        state.revision = revision;
        // Entries in flight may be in the store already, if the answer to their write was lost.
        if state.in_flight == 0 {
            state.shown_revision = revision;
        }
        state.shown.webhooks = stored.webhooks;
        state.shown.is_cancel_requested = stored.is_cancel_requested;
        drop(state);
        if stored.is_cancel_requested {
            self.interrupt(Interruption::Cancel);
        }
    }

    pub(super) fn mark_ended(&self) {
        let mut state = self.state.lock();
        state.is_concluded = true;
        state.events = None;
        self.ended.cancel();
        self.stored.notify_waiters();
    }
}

impl State {
    fn with_pending(&self, count: usize) -> StoredTask {
        let mut stored = self.shown.clone();
        self.pending[..count].iter().for_each(|entry| stored.apply(entry.clone()));
        stored
    }

    fn show(&mut self, entry: Entry) {
        let task = &self.shown.task;
        let event = match (&self.events, &entry) {
            (Some(_), Entry::Progress(status)) => Some(Event::StatusUpdate(StatusUpdate {
                status: status.clone(),
                ..StatusUpdate::of(task)
            })),
            (Some(_), Entry::Chunk { artifact, is_last }) => {
                let append =
                    task.artifacts.iter().any(|known| known.artifact_id == artifact.artifact_id);
                Some(Event::ArtifactUpdate(ArtifactUpdate::of(
                    task,
                    artifact.clone(),
                    append,
                    *is_last,
                )))
            }
            _ => None,
        };
        self.shown.apply(entry);
        if let Some((events, event)) = self.events.as_ref().zip(event) {
            events.send(Arc::new(event)).ok();
        }
    }
}
