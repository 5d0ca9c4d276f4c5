use serde_json::{Map, Value, json};

use crate::{Content, Message, Part, Role};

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

    pub(crate) fn method(self, operation: Operation<'_>) -> &'static str {
        let (old, new) = match operation {
            Operation::Send { .. } => ("message/send", "SendMessage"),
            Operation::Stream(_) => ("message/stream", "SendStreamingMessage"),
            Operation::Get(_) => ("tasks/get", "GetTask"),
            Operation::Cancel(_) => ("tasks/cancel", "CancelTask"),
        };
        if self == Self::V1 { new } else { old }
    }

    pub(crate) fn params(self, operation: Operation<'_>) -> Value {
        match (operation, self) {
            (Operation::Send { message, blocking }, Self::V1) => {
                json!({"message": message, "configuration": {"returnImmediately": !blocking}})
            }
            (Operation::Send { message, blocking }, Self::V0_3) => {
                json!({"message": old_message(message), "configuration": {"blocking": blocking}})
            }
            (Operation::Stream(message), Self::V1) => json!({"message": message}),
            (Operation::Stream(message), Self::V0_3) => json!({"message": old_message(message)}),
            (Operation::Get(id) | Operation::Cancel(id), _) => json!({"id": id}),
        }
    }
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
        Content::Data(data) => json!({"kind": "data", "data": data}),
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
