//! A handler's side of a task.

use std::{fmt, sync::Arc};

use http::{Extensions, HeaderMap, request::Parts};
use serde_json::Value;

use super::tasks::{MAX_TASK, Running};
use crate::{Artifact, Content, Message, Part, Task, TaskState};

/// One message to act on, and the means to report on it before the [`Answer`] is ready.
pub struct Job {
    pub(super) message: Message,
    pub(super) request: Parts,
    pub(super) running: Arc<Running>,
}

impl Job {
    /// The message's text.
    pub fn text(&self) -> String {
        self.message.text()
    }

    /// The whole message.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The task as it stands. After a question, its history holds what has been said so far.
    pub fn task(&self) -> Task {
        self.running.snapshot()
    }

    /// The request's extensions. A carrier that verifies its callers puts them here, as a `Caller`.
    pub fn extensions(&self) -> &Extensions {
        &self.request.extensions
    }

    /// The request's headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.request.headers
    }

    /// Says what the agent is doing now.
    pub fn progress(&self, note: impl Into<String>) {
        self.running.report(note.into());
    }

    /// Sends the next chunk of the answer. What the handler returns is the last one.
    pub fn write(&self, chunk: impl Into<Part>) -> Result<(), TaskTooLarge> {
        self.running.append(vec![chunk.into()], false)
    }

    /// Sends a whole artifact, beside the answer.
    pub fn attach(
        &self,
        name: &str,
        parts: impl IntoIterator<Item = impl Into<Part>>,
    ) -> Result<(), TaskTooLarge> {
        let artifact = Artifact {
            artifact_id: uuid::Uuid::new_v4().to_string(),
            name: Some(name.into()),
            parts: parts.into_iter().map(Into::into).collect(),
            metadata: None,
        };
        self.running.add(artifact, true)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("message", &self.message).finish_non_exhaustive()
    }
}

/// A task has grown past its limit.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the task is over the limit of {MAX_TASK} bytes")]
#[non_exhaustive]
pub struct TaskTooLarge;

/// How a handler leaves its task. Text, JSON, a [`Part`] and `()` each convert into a completion.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub(super) state: TaskState,
    pub(super) parts: Vec<Part>,
}

impl Answer {
    /// The task is done, and this is its result.
    pub fn completed(parts: impl IntoIterator<Item = impl Into<Part>>) -> Self {
        Self { state: TaskState::Completed, parts: parts.into_iter().map(Into::into).collect() }
    }

    /// The task needs more from the caller, whose reply comes as another [`Job`].
    pub fn question(text: impl Into<String>) -> Self {
        Self::saying(TaskState::InputRequired, text.into())
    }

    /// The task has failed, for a reason that the caller may read.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::saying(TaskState::Failed, reason.into())
    }

    /// The agent will not do this.
    pub fn rejected(reason: impl Into<String>) -> Self {
        Self::saying(TaskState::Rejected, reason.into())
    }

    pub(super) fn canceled() -> Self {
        Self { state: TaskState::Canceled, parts: Vec::new() }
    }

    fn saying(state: TaskState, text: String) -> Self {
        Self { state, parts: vec![text.into()] }
    }
}

impl<P: Into<Part>> From<P> for Answer {
    fn from(part: P) -> Self {
        Self::completed([part])
    }
}

impl From<()> for Answer {
    fn from((): ()) -> Self {
        Self::completed(None::<Part>)
    }
}

impl From<Value> for Part {
    fn from(data: Value) -> Self {
        Content::Data(data).into()
    }
}
