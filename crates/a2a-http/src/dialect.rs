use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Artifact, Content, Event, Message, Part, Role, Task, TaskStatus};

pub(crate) const VERSION_HEADER: &str = "a2a-version";

/// A version of A2A. The two differ in method names and in how JSON is spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Dialect {
    /// A2A 0.3.
    V0_3,
    /// A2A 1.0.
    V1,
}

/// What a client can ask of an agent.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Send { message: &'a Message, blocking: bool },
    Stream(&'a Message),
    Get(&'a str),
    Cancel(&'a str),
    Subscribe(&'a str),
}

impl Operation<'_> {
    pub(crate) fn method(self) -> Method {
        match self {
            Self::Send { .. } => Method::Send,
            Self::Stream(_) => Method::Stream,
            Self::Get(_) => Method::Get,
            Self::Cancel(_) => Method::Cancel,
            Self::Subscribe(_) => Method::Subscribe,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Send,
    Stream,
    Get,
    Cancel,
    Subscribe,
}

impl Method {
    const NAMES: [(Self, &str, &str); 5] = [
        (Self::Send, "message/send", "SendMessage"),
        (Self::Stream, "message/stream", "SendStreamingMessage"),
        (Self::Get, "tasks/get", "GetTask"),
        (Self::Cancel, "tasks/cancel", "CancelTask"),
        (Self::Subscribe, "tasks/resubscribe", "SubscribeToTask"),
    ];

    pub(crate) fn name(self, dialect: Dialect) -> &'static str {
        let (_, old, new) = Self::NAMES[self as usize];
        if dialect == Dialect::V1 { new } else { old }
    }

    pub(crate) fn named(name: &str) -> Option<(Dialect, Self)> {
        let &(method, old, _) =
            Self::NAMES.iter().find(|&&(_, old, new)| name == old || name == new)?;
        Some((if name == old { Dialect::V0_3 } else { Dialect::V1 }, method))
    }
}

impl Dialect {
    /// As the `A2A-Version` header has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V0_3 => "0.3",
            Self::V1 => "1.0",
        }
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::V0_3 => Self::V1,
            Self::V1 => Self::V0_3,
        }
    }

    pub(crate) fn params(self, operation: Operation<'_>) -> Value {
        match (operation, self) {
            (Operation::Send { message, blocking }, Self::V1) => {
                json!({"message": message, "configuration": {"returnImmediately": !blocking}})
            }
            (Operation::Send { message, blocking }, Self::V0_3) => {
                json!({"message": old_message(message), "configuration": {"blocking": blocking, "acceptedOutputModes": []}})
            }
            (Operation::Stream(message), Self::V1) => json!({"message": message}),
            (Operation::Stream(message), Self::V0_3) => json!({"message": old_message(message)}),
            (Operation::Get(id) | Operation::Cancel(id) | Operation::Subscribe(id), _) => {
                json!({"id": id})
            }
        }
    }

    /// The result of a get or a cancel.
    pub(crate) fn task(self, task: &Task) -> String {
        if self == Self::V1 { to_json(task) } else { to_json(&old_task(task)) }
    }

    /// The result of a send, or one item of a stream.
    pub(crate) fn event(self, event: &Event) -> String {
        if self == Self::V1 { to_json(event) } else { to_json(&old_event(event)) }
    }
}

/// Every map of ours has text for its keys, so this cannot fail.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn old_event(event: &Event) -> Value {
    match event {
        Event::Message(message) => old_message(message),
        Event::Task(task) => old_task(task),
        Event::StatusUpdate(update) => json!({
            "kind": "status-update",
            "taskId": update.task_id,
            "contextId": update.context_id,
            "status": old_status(&update.status),
            "final": update.status.state.is_settled(),
        }),
        Event::ArtifactUpdate(update) => {
            let mut json = json!(update);
            json["kind"] = "artifact-update".into();
            json["artifact"] = old_artifact(&update.artifact);
            json
        }
    }
}

fn old_task(task: &Task) -> Value {
    let mut json = json!({"kind": "task", "id": task.id, "contextId": task.context_id});
    json["status"] = old_status(&task.status);
    json["artifacts"] = task.artifacts.iter().map(old_artifact).collect();
    json["history"] = task.history.iter().map(old_message).collect();
    if let Some(metadata) = &task.metadata {
        json["metadata"] = metadata.clone().into();
    }
    json
}

fn old_status(status: &TaskStatus) -> Value {
    let mut json = json!(status);
    json["state"] = status.state.as_str().into();
    if let Some(message) = &status.message {
        json["message"] = old_message(message);
    }
    json
}

fn old_artifact(artifact: &Artifact) -> Value {
    let mut json = json!(Artifact { parts: Vec::new(), ..artifact.clone() });
    json["parts"] = artifact.parts.iter().map(old_part).collect();
    json
}

fn old_message(message: &Message) -> Value {
    let mut json = json!(Message { parts: Vec::new(), ..message.clone() });
    json["kind"] = "message".into();
    json["role"] = if message.role == Role::User { "user" } else { "agent" }.into();
    json["parts"] = message.parts.iter().map(old_part).collect();
    json
}

fn old_part(part: &Part) -> Value {
    let mut json = match &part.content {
        Content::Text(text) => json!({"kind": "text", "text": text}),
        Content::Data(data) if data.is_object() => json!({"kind": "data", "data": data}),
        // 0.3 has room only for an object.
        Content::Data(data) => json!({"kind": "data", "data": {"value": data}}),
        Content::Raw(_) | Content::Url(_) => {
            let mut new = json!(part);
            let renamed =
                [("raw", "bytes"), ("url", "uri"), ("mediaType", "mimeType"), ("filename", "name")];
            let file: Map<_, _> = renamed
                .iter()
                .filter_map(|&(from, to)| Some((to.into(), new.get_mut(from)?.take())))
                .collect();
            json!({"kind": "file", "file": file})
        }
    };
    if let Some(metadata) = &part.metadata {
        json["metadata"] = metadata.clone().into();
    }
    json
}
