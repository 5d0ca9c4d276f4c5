use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{Error, Message, Part, message::or_default};

/// Work that an agent has taken on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Task {
    /// Chosen by the agent.
    pub id: String,
    /// The conversation that it belongs to.
    #[serde(default, deserialize_with = "or_default")]
    pub context_id: String,
    /// Where it stands.
    pub status: TaskStatus,
    /// What it has produced.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    /// What has been said.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    /// Anything else that the two sides agree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

impl Task {
    /// What the agent has to say: the artifacts' text once the task has completed, and otherwise
    /// the status message, such as a question or the reason for a failure. Either stands in for
    /// the other when it is empty.
    pub fn text(&self) -> String {
        let artifacts: Vec<_> =
            self.artifacts.iter().map(Artifact::text).filter(|text| !text.is_empty()).collect();
        let (produced, said) = (
            artifacts.join("\n"),
            self.status.message.as_ref().map(Message::text).unwrap_or_default(),
        );
        let is_result = self.status.state == TaskState::Completed && !produced.is_empty();
        if is_result || said.is_empty() { produced } else { said }
    }
}

/// A task's state, and what the agent says about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The state.
    #[serde(default)]
    pub state: TaskState,
    /// A note, a question, or the reason for a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// When the state was reached, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
}

impl TaskStatus {
    pub(crate) fn now(state: TaskState, message: Option<Message>) -> Self {
        Self { state, message, timestamp: Some(format!("{:.3}", jiff::Timestamp::now())) }
    }
}

/// Where a task stands. `completed` and `TASK_STATE_COMPLETED` read the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskState {
    /// The agent gave no state, or one that this version does not know.
    #[default]
    Unknown,
    /// Accepted, and not started.
    Submitted,
    /// Under way.
    Working,
    /// Waiting for the caller's answer to a question.
    InputRequired,
    /// Waiting for the caller to authenticate.
    AuthRequired,
    /// Done.
    Completed,
    /// Ended by a failure.
    Failed,
    /// Ended on request.
    Canceled,
    /// Turned down by the agent.
    Rejected,
}

impl TaskState {
    const NAMES: [(Self, &str, &str); 9] = [
        (Self::Unknown, "unknown", "TASK_STATE_UNSPECIFIED"),
        (Self::Submitted, "submitted", "TASK_STATE_SUBMITTED"),
        (Self::Working, "working", "TASK_STATE_WORKING"),
        (Self::InputRequired, "input-required", "TASK_STATE_INPUT_REQUIRED"),
        (Self::AuthRequired, "auth-required", "TASK_STATE_AUTH_REQUIRED"),
        (Self::Completed, "completed", "TASK_STATE_COMPLETED"),
        (Self::Failed, "failed", "TASK_STATE_FAILED"),
        (Self::Canceled, "canceled", "TASK_STATE_CANCELED"),
        (Self::Rejected, "rejected", "TASK_STATE_REJECTED"),
    ];

    /// Whether the task has ended, well or badly.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task has ended, or is waiting for the caller.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// The short name, such as `input-required`.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl Serialize for TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(Self::NAMES[*self as usize].2)
    }
}

impl<'de> Deserialize<'de> for TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Drafts of 1.0 doubled the L.
        let name = String::deserialize(deserializer)?.replace("CANCELLED", "CANCELED");
        let hyphenated = name.replace('_', "-");
        let known =
            Self::NAMES.iter().find(|&&(_, short, long)| hyphenated == short || name == long);
        Ok(known.map_or(Self::Unknown, |&(state, ..)| state))
    }
}

/// Something that a task has produced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Artifact {
    /// Unique within its task.
    #[serde(default)]
    pub artifact_id: String,
    /// A name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its contents.
    #[serde(default, deserialize_with = "or_default")]
    pub parts: Vec<Part>,
    /// Anything else that the two sides agree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

impl Artifact {
    /// Its text parts, run together, since a streamed artifact has one for each chunk.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::text).collect()
    }
}

/// An agent's answer: a plain message, or a task.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Reply {
    /// The whole answer.
    Message(Message),
    /// Work, which may have failed or may need more from the caller: see its state.
    Task(Task),
}

impl Reply {
    /// The message's text, or the task's.
    pub fn text(&self) -> String {
        match self {
            Self::Message(message) => message.text(),
            Self::Task(task) => task.text(),
        }
    }

    /// The reply as a toolbox puts it to a model: each text part on a line of its own, or else the
    /// status message, or else a sentence that names the state.
    pub fn summary(&self) -> String {
        let Some(task) = self.task() else { return self.text() };
        let parts = task.artifacts.iter().flat_map(|artifact| &artifact.parts);
        let produced: Vec<_> = parts.filter_map(Part::text).collect();
        let said = task.status.message.as_ref().map(Message::text).unwrap_or_default();
        let text = [produced.join("\n"), said].into_iter().find(|text| !text.is_empty());
        text.unwrap_or_else(|| {
            format!("The task ended as {}, with no text.", task.status.state.as_str())
        })
    }

    /// The task's state. A plain message counts as completed.
    pub fn state(&self) -> TaskState {
        self.task().map_or(TaskState::Completed, |task| task.status.state)
    }

    /// The task, if the agent made one.
    pub fn task(&self) -> Option<&Task> {
        if let Self::Task(task) = self { Some(task) } else { None }
    }

    /// Addresses `message` to the same conversation, and to the same task unless that has ended.
    pub fn follow_up(&self, message: impl Into<Message>) -> Message {
        let (context_id, task_id) = match self {
            Self::Message(message) => (message.context_id.clone(), None),
            Self::Task(task) => (
                Some(task.context_id.clone()),
                (!self.state().is_terminal()).then(|| task.id.clone()),
            ),
        };
        Message { context_id: context_id.filter(|id| !id.is_empty()), task_id, ..message.into() }
    }
}

/// One item of a streamed answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// The whole answer, from an agent that makes no task.
    Message(Message),
    /// The task as it stands.
    Task(Task),
    /// A change of the task's state.
    StatusUpdate(StatusUpdate),
    /// An artifact, or a chunk of one.
    ArtifactUpdate(ArtifactUpdate),
}

impl Event {
    /// The task that it is about.
    pub fn task_id(&self) -> Option<&str> {
        match self {
            Self::Message(message) => message.task_id.as_deref(),
            Self::Task(task) => Some(&task.id),
            Self::StatusUpdate(StatusUpdate { task_id, .. })
            | Self::ArtifactUpdate(ArtifactUpdate { task_id, .. }) => Some(task_id),
        }
    }

    /// The state that it shows its task in.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Task(Task { status, .. }) | Self::StatusUpdate(StatusUpdate { status, .. }) => {
                Some(status.state)
            }
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }

    /// 1.0 wraps a result in an object that names its kind, and 0.3 names it inside.
    pub(crate) fn from_result(mut result: Value) -> Result<Self, Error> {
        let kind = match result.get("kind").and_then(Value::as_str) {
            Some("status-update") => "statusUpdate",
            Some("artifact-update") => "artifactUpdate",
            Some("message") => "message",
            Some("task") => "task",
            None if result["id"].is_string() && result["status"].is_object() => "task",
            _ => {
                let kinds = ["task", "message", "statusUpdate", "artifactUpdate"];
                let kind =
                    kinds.into_iter().find(|kind| result.get(kind).is_some_and(Value::is_object));
                let kind =
                    kind.ok_or_else(|| Error::bad_answer("it is neither a message nor a task"))?;
                result = result[kind].take();
                kind
            }
        };
        serde_json::from_value(Map::from_iter([(kind.into(), result)]).into())
            .map_err(Error::bad_answer)
    }
}

impl From<Reply> for Event {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Message(message) => Self::Message(message),
            Reply::Task(task) => Self::Task(task),
        }
    }
}

/// A change of a task's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StatusUpdate {
    /// The task.
    pub task_id: String,
    /// Its conversation.
    #[serde(default)]
    pub context_id: String,
    /// Where it stands now.
    pub status: TaskStatus,
}

impl StatusUpdate {
    pub(crate) fn of(task: &Task) -> Self {
        Self {
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            status: task.status.clone(),
        }
    }
}

/// An artifact of a task, or a chunk of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ArtifactUpdate {
    /// The task.
    pub task_id: String,
    /// Its conversation.
    #[serde(default)]
    pub context_id: String,
    /// The artifact, with only the parts that are new if `append` is set.
    pub artifact: Artifact,
    /// Whether it continues the artifact of the same ID, instead of replacing it.
    #[serde(default, deserialize_with = "or_default")]
    pub append: bool,
    /// Whether the artifact is now whole.
    #[serde(default, deserialize_with = "or_default")]
    pub last_chunk: bool,
}

impl ArtifactUpdate {
    pub(crate) fn of(task: &Task, artifact: Artifact, append: bool, last_chunk: bool) -> Self {
        Self {
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            artifact,
            append,
            last_chunk,
        }
    }
}
