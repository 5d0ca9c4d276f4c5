//! How A2A 0.3 spells what this crate holds in 1.0's form.

use serde_json::{Map, Value, json};

use crate::{Artifact, Content, Event, Message, Part, PushConfig, Role, Task, TaskStatus};

pub(super) fn event_json(event: &Event) -> Value {
    match event {
        Event::Message(message) => message_json(message),
        Event::Task(task) => task_json(task),
        Event::StatusUpdate(update) => {
            let mut json = json!(update);
            json["kind"] = "status-update".into();
            json["status"] = status_json(&update.status);
            json["final"] = update.status.state.is_settled().into();
            json
        }
        Event::ArtifactUpdate(update) => {
            let mut json = json!(update);
            json["kind"] = "artifact-update".into();
            json["artifact"] = artifact_json(&update.artifact);
            json
        }
    }
}

pub(super) fn task_json(task: &Task) -> Value {
    let mut json = json!({"kind": "task", "id": task.id, "contextId": task.context_id});
    json["status"] = status_json(&task.status);
    json["artifacts"] = task.artifacts.iter().map(artifact_json).collect();
    json["history"] = task.history.iter().map(message_json).collect();
    if let Some(metadata) = &task.metadata {
        json["metadata"] = metadata.clone().into();
    }
    json
}

fn status_json(status: &TaskStatus) -> Value {
    let mut json = json!(status);
    json["state"] = status.state.as_str().into();
    if let Some(message) = &status.message {
        json["message"] = message_json(message);
    }
    json
}

fn artifact_json(artifact: &Artifact) -> Value {
    let mut json = json!(Artifact { parts: Vec::new(), ..artifact.clone() });
    json["parts"] = artifact.parts.iter().map(part_json).collect();
    json
}

pub(super) fn message_json(message: &Message) -> Value {
    let mut json = json!(Message { parts: Vec::new(), ..message.clone() });
    json["kind"] = "message".into();
    json["role"] = if message.role == Role::User { "user" } else { "agent" }.into();
    json["parts"] = message.parts.iter().map(part_json).collect();
    json
}

fn part_json(part: &Part) -> Value {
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

pub(super) fn push_config_json(config: &PushConfig) -> Value {
    let mut json = json!(config);
    if let Some(Value::Object(authentication)) = json.get_mut("authentication") {
        let scheme = authentication.shift_remove("scheme");
        authentication.insert("schemes".into(), scheme.into_iter().collect());
    }
    json
}
