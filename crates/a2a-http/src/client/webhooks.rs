//! A task's push notifications, from the caller's side.

use serde_json::Value;

use super::{Client, operation::Operation};
use crate::{Error, PushConfig};

impl Client {
    /// Has the agent notify a webhook of a task. The result has the webhook's ID.
    pub async fn set_push_config(
        &self,
        task_id: &str,
        config: &PushConfig,
    ) -> Result<PushConfig, Error> {
        read(&self.ask(Operation::SetPushConfig(task_id, config)).await?.whole()?)
    }

    /// One of a task's webhooks.
    pub async fn push_config(&self, task_id: &str, id: &str) -> Result<PushConfig, Error> {
        read(&self.ask(Operation::GetPushConfig(task_id, id)).await?.whole()?)
    }

    /// A task's webhooks.
    pub async fn push_configs(&self, task_id: &str) -> Result<Vec<PushConfig>, Error> {
        let result = self.ask(Operation::ListPushConfigs(task_id)).await?.whole()?;
        let configs = result.get("configs").unwrap_or(&result).as_array();
        configs.into_iter().flatten().map(read).collect()
    }

    /// Stops the notifications to one of a task's webhooks.
    pub async fn delete_push_config(&self, task_id: &str, id: &str) -> Result<(), Error> {
        self.ask(Operation::DeletePushConfig(task_id, id)).await.map(drop)
    }
}

fn read(json: &Value) -> Result<PushConfig, Error> {
    PushConfig::of_task(json).map_err(Error::bad_answer)
}
