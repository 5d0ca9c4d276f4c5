use meshling_runtime::time::now;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{Message, Part, Role, message::or_default};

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
    pub(crate) fn new(id: String, context_id: String) -> Self {
        Self {
            id,
            context_id,
            status: TaskStatus { state: TaskState::Submitted, message: None, timestamp: None },
            artifacts: Vec::new(),
            history: Vec::new(),
            metadata: None,
        }
    }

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

    /// Adds an artifact. One that has its ID is continued if `append` is set, and else replaced.
    pub(crate) fn add_artifact(&mut self, artifact: Artifact, append: bool) {
        match self.artifacts.iter_mut().find(|known| known.artifact_id == artifact.artifact_id) {
            Some(known) if append => known.parts.extend(artifact.parts),
            Some(known) => *known = artifact,
            None => self.artifacts.push(artifact),
        }
    }

    /// Keeps the last `length` messages of the history.
    pub(crate) fn with_history(mut self, length: Option<usize>) -> Self {
        self.history.drain(..self.history.len().saturating_sub(length.unwrap_or(usize::MAX)));
        self
    }

    /// A status in this task, with a message from the agent unless `parts` is empty.
    pub(crate) fn status_saying(&self, state: TaskState, parts: Vec<Part>) -> TaskStatus {
        let message = (!parts.is_empty()).then(|| Message {
            task_id: Some(self.id.clone()),
            context_id: Some(self.context_id.clone()),
            ..Message::new(Role::Agent, parts)
        });
        TaskStatus::now(state, message)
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
        let timestamp = jiff::Timestamp::try_from(now()).ok().map(|now| format!("{now:.3}"));
        Self { state, message, timestamp }
    }

    /// Its timestamp in milliseconds since 1970, or 0 if it has none.
    pub(crate) fn millis(&self) -> i64 {
        let time = self.timestamp.as_deref().and_then(|text| text.parse().ok());
        time.map_or(0, jiff::Timestamp::as_millisecond)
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

    /// The name in 1.0, such as `TASK_STATE_INPUT_REQUIRED`.
    pub(crate) fn long_name(self) -> &'static str {
        Self::NAMES[self as usize].2
    }

    /// The state that `name` stands for in either version, if this version knows it.
    pub(crate) fn named(name: &str) -> Option<Self> {
        // Drafts of 1.0 doubled the L.
        let name = name.replace("CANCELLED", "CANCELED");
        let hyphenated = name.replace('_', "-");
        let known =
            Self::NAMES.iter().find(|&&(_, short, long)| hyphenated == short || name == long);
        known.map(|&(state, ..)| state)
    }
}

impl Serialize for TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.long_name())
    }
}

impl<'de> Deserialize<'de> for TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::named(&String::deserialize(deserializer)?).unwrap_or_default())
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
    /// What it is, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its contents.
    #[serde(default, deserialize_with = "or_default")]
    pub parts: Vec<Part>,
    /// Anything else that the two sides agree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
    /// The URIs of the extensions that it uses.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
}

impl Artifact {
    /// An artifact with a new ID.
    pub fn new(name: &str, parts: impl IntoIterator<Item = impl Into<Part>>) -> Self {
        let parts = parts.into_iter().map(Into::into).collect();
        Self { name: Some(name.into()), ..Self::unnamed(crate::new_id(), parts) }
    }

    pub(crate) fn unnamed(artifact_id: String, parts: Vec<Part>) -> Self {
        Self {
            artifact_id,
            name: None,
            description: None,
            parts,
            metadata: None,
            extensions: Vec::new(),
        }
    }

    /// Its text parts, run together, since a streamed artifact has one for each chunk.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::text).collect()
    }
}
