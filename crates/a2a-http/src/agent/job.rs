//! A handler's side of a task.

use std::{fmt, sync::Arc};

use http::{Extensions, HeaderMap, request::Parts};
use serde::Serialize;
use serde_json::{Map, Value};

use super::tasks::Running;
use crate::{Artifact, BoxError, Content, Message, Part, Task, TaskState};

/// One message to act on, and the means to report on it before the [`Answer`] is ready.
pub struct Job {
    pub(super) message: Message,
    pub(super) request: Parts,
    pub(super) metadata: Option<Map<String, Value>>,
    pub(super) active_extensions: Vec<String>,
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
        self.running.draft().task
    }

    /// The [`Requester`](crate::Requester) that started the task. A resumed job knows it too,
    /// though it has no request.
    pub fn requester(&self) -> Option<&str> {
        self.running.owner.as_deref()
    }

    /// The request's metadata, which is apart from the message's own.
    pub fn metadata(&self) -> Option<&Map<String, Value>> {
        self.metadata.as_ref()
    }

    /// Whether the card declares the A2A extension `uri`, and the caller has asked for it.
    pub fn uses_extension(&self, uri: &str) -> bool {
        self.active_extensions.iter().any(|active| active == uri)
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
    ///
    /// A chunk leaves when the handler next awaits, so move a loop that blocks to `spawn_blocking`.
    pub fn write(&self, chunk: impl Into<Part>) -> Result<(), TaskTooLarge> {
        self.running.append(vec![chunk.into()], false)
    }

    /// Sends a whole artifact, beside the answer.
    pub fn attach(
        &self,
        name: &str,
        parts: impl IntoIterator<Item = impl Into<Part>>,
    ) -> Result<(), TaskTooLarge> {
        self.attach_artifact(Artifact::new(name, parts))
    }

    /// Sends a whole artifact that has more than a name, such as a description or metadata.
    pub fn attach_artifact(&self, artifact: Artifact) -> Result<(), TaskTooLarge> {
        self.running.add(artifact, true)
    }

    /// Records how far the work has come, for a [resume handler](crate::Agent::with_resume). It
    /// returns once that is stored, with every chunk before it, and waits out a store that is down.
    /// It fails if `state` is not JSON, or would take the task past its size limit.
    pub async fn checkpoint(&self, state: impl Serialize) -> Result<(), BoxError> {
        Ok(self.running.checkpoint(serde_json::to_value(state)?).await?)
    }

    /// The last [`checkpoint`](Self::checkpoint) since the caller's last message, if there is one.
    pub fn last_checkpoint(&self) -> Option<Value> {
        self.running.draft().checkpoint
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("message", &self.message).finish_non_exhaustive()
    }
}

/// A task has grown past its limit.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the task is over the limit of {limit} bytes, which is `Limits::task_bytes`, or of 100 levels of nesting"
)]
#[non_exhaustive]
pub struct TaskTooLarge {
    pub(super) limit: usize,
}

/// How a handler leaves its task. Text, JSON, a [`Part`] and `()` each convert into a completion.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub(super) state: TaskState,
    pub(super) parts: Vec<Part>,
    pub(super) is_message: bool,
}

impl Answer {
    /// The task is done, and this is its result.
    pub fn completed(parts: impl IntoIterator<Item = impl Into<Part>>) -> Self {
        let parts = parts.into_iter().map(Into::into).collect();
        Self { state: TaskState::Completed, parts, is_message: false }
    }

    /// A plain message in place of a task, for an answer that took no work. If the caller has been
    /// shown the task already, that completes with this as its status message.
    pub fn message(parts: impl IntoIterator<Item = impl Into<Part>>) -> Self {
        Self { is_message: true, ..Self::completed(parts) }
    }

    /// The task needs more from the caller, whose reply comes as another [`Job`].
    pub fn question(text: impl Into<String>) -> Self {
        Self::saying(TaskState::InputRequired, text.into())
    }

    /// The task needs the caller to log in somewhere, or to approve something. `text` says how.
    /// The caller's next message comes as another [`Job`].
    pub fn auth_required(text: impl Into<String>) -> Self {
        Self::saying(TaskState::AuthRequired, text.into())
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
        Self { state: TaskState::Canceled, parts: Vec::new(), is_message: false }
    }

    fn saying(state: TaskState, text: String) -> Self {
        Self { state, parts: vec![text.into()], is_message: false }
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
