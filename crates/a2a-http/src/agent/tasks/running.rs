//! A task whose handler is at work, and the streams that follow it.

use std::{collections::VecDeque, sync::Arc};

use futures::{Stream, stream};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::sync::CancellationToken;

use crate::{
    Answer, Artifact, ArtifactUpdate, Event, MAX_MESSAGE, Message, Part, Role, StatusUpdate, Task,
    TaskState, TaskStatus, TaskTooLarge, delivered::Delivered,
};

/// It leaves room for 0.3's longer spelling in an answer that a client will still read.
pub(crate) const MAX_TASK: usize = MAX_MESSAGE / 2;
/// A stream that falls further behind is brought up to date from the task itself.
const BACKLOG: usize = 64;
const ANSWER_ID: &str = "answer";

pub(crate) struct Running {
    pub(super) owner: Option<String>,
    pub(super) cancel: CancellationToken,
    settled: CancellationToken,
    state: Mutex<State>,
}

struct State {
    task: Task,
    bytes: usize,
    is_concluded: bool,
    /// Most tasks are never followed.
    events: Option<broadcast::Sender<Arc<Event>>>,
}

impl Running {
    pub(super) fn new(
        task: Task,
        owner: Option<String>,
        cancel: CancellationToken,
    ) -> Result<Arc<Self>, TaskTooLarge> {
        let bytes = grown(0, &task)?;
        let state = State { task, bytes, is_concluded: false, events: None };
        Ok(Arc::new(Self { owner, cancel, settled: CancellationToken::new(), state: state.into() }))
    }

    pub(crate) fn snapshot(&self) -> Task {
        self.state.lock().task.clone()
    }

    /// The task, once it has ended or needs the caller.
    pub(crate) async fn settled(&self) -> Task {
        self.settled.cancelled().await;
        self.snapshot()
    }

    /// The task as it stands now, and then each change until it has settled.
    pub(crate) fn follow(self: Arc<Self>) -> impl Stream<Item = Event> + Send {
        let (task, events) = self.subscribe();
        let start = (self, events, VecDeque::from([Event::Task(task)]), Delivered::default());
        stream::unfold(Some(start), async |following| {
            let (running, mut events, mut queue, mut delivered) = following?;
            let event = loop {
                if let Some(event) = queue.pop_front() {
                    break event;
                }
                match events.recv().await {
                    Ok(event) => break Arc::unwrap_or_clone(event),
                    Err(RecvError::Lagged(_) | RecvError::Closed) => {
                        let task;
                        (task, events) = running.subscribe();
                        queue = delivered.missed(&task).into();
                    }
                }
            };
            delivered.note(&event);
            let is_last = event.state().is_some_and(TaskState::is_settled);
            Some((event, (!is_last).then_some((running, events, queue, delivered))))
        })
    }

    pub(crate) fn report(&self, note: String) {
        let mut state = self.state.lock();
        if !state.is_concluded && note.len() <= MAX_TASK / 2 {
            let status = state.status(TaskState::Working, vec![note.into()]);
            state.set_status(status);
        }
    }

    pub(crate) fn append(&self, parts: Vec<Part>, is_last: bool) -> Result<(), TaskTooLarge> {
        self.add(
            Artifact { artifact_id: ANSWER_ID.into(), name: None, parts, metadata: None },
            is_last,
        )
    }

    /// Adds an artifact, or more parts to the one with its ID.
    pub(crate) fn add(&self, artifact: Artifact, is_last: bool) -> Result<(), TaskTooLarge> {
        let mut state = self.state.lock();
        if state.is_concluded || artifact.parts.is_empty() {
            return Ok(());
        }
        state.bytes = grown(state.bytes, &artifact)?;
        let earlier = state
            .task
            .artifacts
            .iter_mut()
            .find(|earlier| earlier.artifact_id == artifact.artifact_id);
        let append =
            earlier.map(|earlier| earlier.parts.extend_from_slice(&artifact.parts)).is_some();
        state.task.artifacts.extend((!append).then(|| artifact.clone()));
        state.tell(|task| {
            Event::ArtifactUpdate(ArtifactUpdate::of(task, artifact, append, is_last))
        });
        Ok(())
    }

    /// The task as `answer` leaves it. Its new status is not told until [`settle`](Self::settle).
    pub(super) fn conclude(&self, mut answer: Answer) -> Task {
        let fits = match answer.state {
            TaskState::Completed => self.append(std::mem::take(&mut answer.parts), true),
            _ => grown(self.state.lock().bytes, &answer.parts).map(drop),
        };
        let answer = fits.map_or_else(|error| Answer::failed(error.to_string()), |()| answer);
        let mut state = self.state.lock();
        state.is_concluded = true;
        Task { status: state.status(answer.state, answer.parts), ..state.task.clone() }
    }

    pub(super) fn settle(&self, status: TaskStatus) {
        self.state.lock().set_status(status);
        self.settled.cancel();
    }

    fn subscribe(&self) -> (Task, broadcast::Receiver<Arc<Event>>) {
        let mut state = self.state.lock();
        let events =
            state.events.get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe();
        (state.task.clone(), events)
    }
}

impl State {
    fn status(&self, state: TaskState, parts: Vec<Part>) -> TaskStatus {
        let message = (!parts.is_empty()).then(|| Message {
            task_id: Some(self.task.id.clone()),
            context_id: Some(self.task.context_id.clone()),
            ..Message::new(Role::Agent, parts)
        });
        TaskStatus::now(state, message)
    }

    fn set_status(&mut self, status: TaskStatus) {
        self.task.status = status;
        self.tell(|task| Event::StatusUpdate(StatusUpdate::of(task)));
    }

    fn tell(&self, event: impl FnOnce(&Task) -> Event) {
        if let Some(events) = &self.events {
            events.send(Arc::new(event(&self.task))).ok();
        }
    }
}

fn grown(bytes: usize, by: &impl Serialize) -> Result<usize, TaskTooLarge> {
    let total = serde_json::to_vec(by).ok().map(|json| bytes + json.len());
    total.filter(|&total| total <= MAX_TASK).ok_or(TaskTooLarge)
}
