use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Artifact, Error, Message, Reply, Task, TaskState, TaskStatus, message::or_default};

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

    /// The conversation that it belongs to.
    pub fn context_id(&self) -> Option<&str> {
        match self {
            Self::Message(message) => message.context_id.as_deref(),
            Self::Task(Task { context_id, .. })
            | Self::StatusUpdate(StatusUpdate { context_id, .. })
            | Self::ArtifactUpdate(ArtifactUpdate { context_id, .. }) => Some(context_id),
        }
    }

    /// The reply as this event leaves it, given what the `earlier` events of its stream came to.
    pub fn folded_into(self, earlier: Option<Reply>) -> Reply {
        let task_of = |earlier, id, context_id| match earlier {
            Some(Reply::Task(task)) => task,
            _ => Task::new(id, context_id),
        };
        let (mut task, metadata) = match self {
            Self::Task(mut task) => {
                // A closing snapshot may leave out what has been streamed.
                if let Some(Reply::Task(earlier)) = earlier.filter(|_| task.artifacts.is_empty()) {
                    task.artifacts = earlier.artifacts;
                }
                (task, None)
            }
            Self::Message(message) => match earlier {
                Some(Reply::Task(mut task)) => {
                    task.history.push(message);
                    (task, None)
                }
                Some(Reply::Message(mut first)) => {
                    first.parts.extend(message.parts);
                    return Reply::Message(first);
                }
                None => return Reply::Message(message),
            },
            Self::StatusUpdate(update) => {
                let mut task = task_of(earlier, update.task_id, update.context_id);
                task.status = update.status;
                (task, update.metadata)
            }
            Self::ArtifactUpdate(update) => {
                let mut task = task_of(earlier, update.task_id, update.context_id);
                task.add_artifact(update.artifact, update.append);
                (task, None)
            }
        };
        if let Some(metadata) = metadata {
            task.metadata.get_or_insert_default().extend(metadata);
        }
        Reply::Task(task)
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
    /// Anything else that the two sides agree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

impl StatusUpdate {
    pub(crate) fn of(task: &Task) -> Self {
        Self {
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            status: task.status.clone(),
            metadata: None,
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
    /// Anything else that the two sides agree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

impl ArtifactUpdate {
    pub(crate) fn of(task: &Task, artifact: Artifact, append: bool, last_chunk: bool) -> Self {
        Self {
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            artifact,
            append,
            last_chunk,
            metadata: None,
        }
    }
}
