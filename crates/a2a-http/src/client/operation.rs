//! What a client can ask of an agent, and how each binding spells it.

use http::Method as Verb;
use serde_json::{Value, json};

use crate::{Dialect, Message, PushConfig, TaskQuery, dialect::Method};

#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Send { message: &'a Message, webhook: Option<&'a PushConfig>, blocking: bool },
    Stream { message: &'a Message, webhook: Option<&'a PushConfig> },
    Get(&'a str),
    List(&'a TaskQuery),
    Cancel(&'a str),
    Subscribe(&'a str),
    SetPushConfig(&'a str, &'a PushConfig),
    GetPushConfig(&'a str, &'a str),
    ListPushConfigs(&'a str),
    DeletePushConfig(&'a str, &'a str),
    ExtendedCard,
}

impl<'a> Operation<'a> {
    pub(super) fn method(self) -> Method {
        match self {
            Self::Send { .. } => Method::Send,
            Self::Stream { .. } => Method::Stream,
            Self::Get(_) => Method::Get,
            Self::List(_) => Method::List,
            Self::Cancel(_) => Method::Cancel,
            Self::Subscribe(_) => Method::Subscribe,
            Self::SetPushConfig(..) => Method::SetPushConfig,
            Self::GetPushConfig(..) => Method::GetPushConfig,
            Self::ListPushConfigs(_) => Method::ListPushConfigs,
            Self::DeletePushConfig(..) => Method::DeletePushConfig,
            Self::ExtendedCard => Method::ExtendedCard,
        }
    }

    pub(super) fn message(self) -> Option<&'a Message> {
        match self {
            Self::Send { message, .. } | Self::Stream { message, .. } => Some(message),
            _ => None,
        }
    }

    pub(super) fn task_id(self) -> Option<&'a str> {
        match self {
            Self::Send { message, .. } | Self::Stream { message, .. } => {
                message.task_id.as_deref().filter(|id| !id.is_empty())
            }
            Self::Get(id)
            | Self::Cancel(id)
            | Self::Subscribe(id)
            | Self::SetPushConfig(id, _)
            | Self::GetPushConfig(id, _)
            | Self::ListPushConfigs(id)
            | Self::DeletePushConfig(id, _) => Some(id),
            Self::List(_) | Self::ExtendedCard => None,
        }
    }

    /// Whether it changes nothing.
    pub(super) fn only_reads(self) -> bool {
        self.route().0 == Verb::GET
    }

    /// Its JSON-RPC parameters. In 1.0 they are also the body or the query of HTTP+JSON.
    pub(super) fn params(self, dialect: Dialect) -> Value {
        let is_new = dialect == Dialect::V1;
        let sending = |message, webhook: Option<&PushConfig>, mut configuration: Value| {
            if let Some(webhook) = webhook {
                let name =
                    if is_new { "taskPushNotificationConfig" } else { "pushNotificationConfig" };
                configuration[name] = dialect.push_config(webhook);
            }
            let mut params = json!({});
            params["message"] = dialect.message(message);
            if !configuration.is_null() {
                params["configuration"] = configuration;
            }
            params
        };
        match self {
            Self::Send { message, webhook, blocking } if is_new => {
                sending(message, webhook, json!({"returnImmediately": !blocking}))
            }
            Self::Send { message, webhook, blocking } => {
                sending(message, webhook, json!({"blocking": blocking, "acceptedOutputModes": []}))
            }
            Self::Stream { message, webhook } => sending(message, webhook, Value::Null),
            Self::Get(id) | Self::Cancel(id) | Self::Subscribe(id) => json!({"id": id}),
            Self::List(query) => json!(query),
            Self::SetPushConfig(task, config) => dialect.task_push_config(task, config),
            Self::GetPushConfig(task, id) | Self::DeletePushConfig(task, id) if is_new => {
                json!({"taskId": task, "id": id})
            }
            Self::GetPushConfig(task, id) | Self::DeletePushConfig(task, id) => {
                json!({"id": task, "pushNotificationConfigId": id})
            }
            Self::ListPushConfigs(task) if is_new => json!({"taskId": task}),
            Self::ListPushConfigs(task) => json!({"id": task}),
            Self::ExtendedCard => json!({}),
        }
    }

    /// Its method and its path's segments in HTTP+JSON.
    pub(super) fn route(self) -> (Verb, Vec<String>) {
        const WEBHOOKS: &str = "pushNotificationConfigs";
        let (verb, segments): (_, &[&str]) = match self {
            Self::Send { .. } => (Verb::POST, &["message:send"]),
            Self::Stream { .. } => (Verb::POST, &["message:stream"]),
            Self::Get(id) => (Verb::GET, &["tasks", id]),
            Self::List(_) => (Verb::GET, &["tasks"]),
            Self::Cancel(id) => (Verb::POST, &["tasks", &format!("{id}:cancel")]),
            Self::Subscribe(id) => (Verb::POST, &["tasks", &format!("{id}:subscribe")]),
            Self::SetPushConfig(task, _) => (Verb::POST, &["tasks", task, WEBHOOKS]),
            Self::GetPushConfig(task, id) => (Verb::GET, &["tasks", task, WEBHOOKS, id]),
            Self::ListPushConfigs(task) => (Verb::GET, &["tasks", task, WEBHOOKS]),
            Self::DeletePushConfig(task, id) => (Verb::DELETE, &["tasks", task, WEBHOOKS, id]),
            Self::ExtendedCard => (Verb::GET, &["extendedAgentCard"]),
        };
        (verb, segments.iter().map(|&segment| segment.into()).collect())
    }
}
