//! The two versions of A2A: their methods, and how each spells a result.

mod v0_3;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Event, Message, PushConfig, Task};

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    SetPushConfig,
    GetPushConfig,
    ListPushConfigs,
    DeletePushConfig,
    ExtendedCard,
}

impl Method {
    /// Each with its JSON-RPC name in 0.3, and in 1.0.
    const NAMES: [(Self, &str, &str); 11] = [
        (Self::Send, "message/send", "SendMessage"),
        (Self::Stream, "message/stream", "SendStreamingMessage"),
        (Self::Get, "tasks/get", "GetTask"),
        (Self::List, "tasks/list", "ListTasks"),
        (Self::Cancel, "tasks/cancel", "CancelTask"),
        (Self::Subscribe, "tasks/resubscribe", "SubscribeToTask"),
        (
            Self::SetPushConfig,
            "tasks/pushNotificationConfig/set",
            "CreateTaskPushNotificationConfig",
        ),
        (Self::GetPushConfig, "tasks/pushNotificationConfig/get", "GetTaskPushNotificationConfig"),
        (
            Self::ListPushConfigs,
            "tasks/pushNotificationConfig/list",
            "ListTaskPushNotificationConfigs",
        ),
        (
            Self::DeletePushConfig,
            "tasks/pushNotificationConfig/delete",
            "DeleteTaskPushNotificationConfig",
        ),
        (Self::ExtendedCard, "agent/getAuthenticatedExtendedCard", "GetExtendedAgentCard"),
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

    /// The header in which a client asks for extensions, and an agent confirms them.
    pub(crate) fn extensions_header(self) -> &'static str {
        if self == Self::V1 { "a2a-extensions" } else { "x-a2a-extensions" }
    }

    pub(crate) fn message(self, message: &Message) -> Value {
        if self == Self::V1 { json!(message) } else { v0_3::message_json(message) }
    }

    /// The result of a get or a cancel.
    pub(crate) fn task(self, task: &Task) -> String {
        if self == Self::V1 { to_json(task) } else { to_json(&v0_3::task_json(task)) }
    }

    /// The result of a send, one item of a stream, or a push notification.
    pub(crate) fn event(self, event: &Event) -> String {
        if self == Self::V1 { to_json(event) } else { to_json(&v0_3::event_json(event)) }
    }

    /// A webhook as it is sent with a message.
    pub(crate) fn push_config(self, config: &PushConfig) -> Value {
        if self == Self::V1 { json!(config) } else { v0_3::push_config_json(config) }
    }

    /// A webhook with the task that it belongs to.
    pub(crate) fn task_push_config(self, task_id: &str, config: &PushConfig) -> Value {
        let mut json = match self {
            Self::V1 => self.push_config(config),
            Self::V0_3 => json!({"pushNotificationConfig": self.push_config(config)}),
        };
        json["taskId"] = task_id.into();
        json
    }
}

/// Every map of ours has text for its keys, so this cannot fail.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
