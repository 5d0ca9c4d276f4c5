//! What a snapshot and a journal hold. Both are stored formats, so members may only be added.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Record, Write};
use crate::{Artifact, BoxError, PushConfig, Task, TaskStatus, dialect::to_json};

/// A task, and whose it is. A store can keep it as JSON, which also holds its checkpoint and its
/// webhooks, with their secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StoredTask {
    /// The task.
    pub task: Task,
    /// The [`Requester`](crate::Requester) that started it.
    pub owner: Option<String>,
    /// The run of a handler that holds it. Each has an ID of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) run: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) checkpoint: Option<Value>,
    /// How many of its owners have died since its last checkpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lost_owners: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_cancel_requested: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) webhooks: Vec<Webhook>,
    /// How often the notifications that are owed have been tried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) push_attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Webhook {
    pub(crate) config: PushConfig,
    /// It is notified in the version that it was set in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_v0_3: bool,
    /// It has yet to be told of the task's status.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_owed: bool,
}

/// One change to a running task. A line of the journal is a list of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Entry {
    Progress(TaskStatus),
    Chunk { artifact: Artifact, is_last: bool },
    Checkpoint(Value),
    Cancel,
    SetWebhook(Webhook),
    DeleteWebhook(String),
}

/// A task as it was at one revision.
#[derive(Clone)]
pub(crate) struct Versioned {
    pub(crate) stored: StoredTask,
    pub(crate) revision: u64,
    pub(crate) is_due: bool,
}

impl StoredTask {
    pub(crate) fn new(task: Task, owner: Option<String>) -> Self {
        Self {
            task,
            owner,
            run: None,
            checkpoint: None,
            lost_owners: 0,
            is_cancel_requested: false,
            webhooks: Vec::new(),
            push_attempts: 0,
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.task.status.state.is_settled()
    }

    pub(crate) fn owes_push(&self) -> bool {
        self.webhooks.iter().any(|webhook| webhook.is_owed)
    }

    pub(crate) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Progress(status) => self.task.status = status,
            Entry::Chunk { artifact, .. } => self.task.add_artifact(artifact, true),
            Entry::Checkpoint(state) => {
                self.checkpoint = Some(state);
                self.lost_owners = 0;
            }
            Entry::Cancel => self.is_cancel_requested = true,
            Entry::SetWebhook(mut webhook) => {
                // It would otherwise never hear of a task that settled a moment before it was set.
                webhook.is_owed = self.is_settled();
                self.webhooks.retain(|other| other.config.id != webhook.config.id);
                self.webhooks.push(webhook);
                self.push_attempts = 0;
            }
            Entry::DeleteWebhook(id) => self.webhooks.retain(|webhook| webhook.config.id != id),
        }
    }

    /// Ends its run with `status`, of which each webhook must then be told.
    pub(crate) fn settle(&mut self, status: TaskStatus) {
        self.task.status = status;
        self.run = None;
        self.checkpoint = None;
        self.lost_owners = 0;
        self.is_cancel_requested = false;
        self.push_attempts = 0;
        self.webhooks.iter_mut().for_each(|webhook| webhook.is_owed = true);
    }

    /// The write that replaces `revision` with this. It never expires, and is due at once if it
    /// has lost its owner or owes a notification.
    pub(crate) fn to_write(&self, revision: u64) -> Write {
        Write {
            id: self.task.id.clone(),
            revision,
            must_be_due: false,
            snapshot: to_json(self),
            owner: self.owner.clone(),
            context_id: self.task.context_id.clone(),
            state: self.task.status.state.as_str().into(),
            changed_at: self.task.status.millis(),
            run: self.run.clone(),
            due_in: (!self.is_settled() || self.owes_push()).then_some(Duration::ZERO),
            expires_in: None,
        }
    }
}

impl Versioned {
    /// `earlier` is the task at the revision that `record` was read after.
    pub(crate) fn read(record: Record, earlier: Option<StoredTask>) -> Result<Self, BoxError> {
        let mut stored = match record.snapshot {
            Some(snapshot) => serde_json::from_str(&snapshot)?,
            None => earlier.ok_or("the store gave a task with no snapshot")?,
        };
        for line in record.entries {
            let entries: Vec<Entry> = serde_json::from_str(&line)?;
            entries.into_iter().for_each(|entry| stored.apply(entry));
        }
        Ok(Self { stored, revision: record.revision, is_due: record.is_due })
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
