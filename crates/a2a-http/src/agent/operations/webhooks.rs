//! Setting, reading and deleting a task's webhooks.

use serde_json::{Value, json};

use super::{Call, invalid_params};
use crate::{
    Agent, Dialect, PushConfig,
    agent::{fault::Fault, requester},
    dialect::Method,
    error::code,
    store::{Entry, Webhook},
};

impl Agent {
    pub(super) async fn manage_webhooks(&self, call: &Call<'_>) -> Result<Value, Fault> {
        let (tasks, dialect, caller) = (self.tasks(), call.dialect, requester(&call.request));
        tasks.push()?;
        let params: Value = call.params()?;
        let member = |names: &[&str]| names.iter().find_map(|name| params[name].as_str());
        let (task_id, id) = match dialect {
            Dialect::V1 => (member(&["taskId", "task_id"]), member(&["id"])),
            Dialect::V0_3 => (member(&["taskId", "id"]), member(&["pushNotificationConfigId"])),
        };
        let task_id =
            task_id.ok_or_else(|| Fault::invalid("invalid params: the task's ID is missing"))?;
        let spelled = |config: &PushConfig| dialect.task_push_config(task_id, config);

        Ok(match call.method {
            Method::SetPushConfig => {
                let webhook =
                    webhook(PushConfig::of_task(&params).map_err(invalid_params)?, dialect);
                let json = spelled(&webhook.config);
                tasks.change_webhooks(task_id, caller, Entry::SetWebhook(webhook)).await?;
                json
            }
            Method::DeletePushConfig => {
                let id = id
                    .ok_or_else(|| Fault::invalid("invalid params: the webhook's ID is missing"))?;
                tasks.change_webhooks(task_id, caller, Entry::DeleteWebhook(id.into())).await?;
                if dialect == Dialect::V1 { json!({}) } else { Value::Null }
            }
            Method::GetPushConfig => {
                let all = tasks.webhooks(task_id, caller).await?;
                let config = all.iter().find(|config| id.is_none_or(|id| id == config.id));
                spelled(
                    config
                        .ok_or(Fault::new(code::TASK_NOT_FOUND, "the task has no such webhook"))?,
                )
            }
            _ => {
                let configs: Value =
                    tasks.webhooks(task_id, caller).await?.iter().map(spelled).collect();
                if dialect == Dialect::V1 { json!({"configs": configs}) } else { configs }
            }
        })
    }
}

/// One with no ID is named after its URL, so that sending it with each message makes only one.
pub(super) fn webhook(mut config: PushConfig, dialect: Dialect) -> Webhook {
    if config.id.is_empty() {
        config.id = crate::rewrite::digest(&config.url);
    }
    Webhook { config, is_v0_3: dialect == Dialect::V0_3, is_owed: false }
}
