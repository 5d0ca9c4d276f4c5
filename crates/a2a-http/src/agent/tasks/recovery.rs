//! What becomes of a task whose owner is gone.

use std::sync::Arc;

use http::Request;
use meshling_carrier::{Step, Turn};
use meshling_runtime::spawn;

use super::{Tasks, run::STOPPED, running::Origin};
use crate::{
    BoxError, Job, Message, Role, TaskState, TaskStatus,
    agent::settings::Handler,
    new_id,
    store::{StoredTask, Versioned, Write},
};

/// A task that kills its process must not go on to kill every replica.
const MAX_LOST_OWNERS: u32 = 3;

impl Tasks {
    /// Whether this replica should act on a task that is due.
    pub(super) fn may_step_in(&self, stored: &StoredTask) -> bool {
        let Some(run) = &stored.run else { return true };
        let is_our_own = self.slots.get(&stored.task.id).is_some_and(|running| running.run == *run);
        !is_our_own && self.upkeep.has_had_time_to_renew(&self.settings)
    }

    /// Resumes or ends a task that has lost its owner, or sends the notifications that are due.
    pub(super) async fn attend_to(self: &Arc<Self>, found: Versioned) -> Result<(), BoxError> {
        let Versioned { mut stored, revision, .. } = found;
        if stored.is_settled() {
            self.notify(&stored);
            return Ok(());
        }
        // With no run, it was handed over in good order.
        stored.lost_owners += u32::from(stored.run.is_some());
        let status = match &self.settings.resume {
            _ if stored.is_cancel_requested => TaskStatus::now(TaskState::Canceled, None),
            Some(handler) if stored.lost_owners <= MAX_LOST_OWNERS => {
                return self.resume(stored, revision, handler.clone()).await;
            }
            _ => stored.task.status_saying(TaskState::Failed, vec![STOPPED.into()]),
        };
        stored.settle(status);
        let write = Write { must_be_due: true, ..self.to_write(&stored, revision) };
        if self.write_and_notify(&stored, write).await? {
            tracing::warn!(task = stored.task.id, "a task has ended because its owner is gone");
        }
        Ok(())
    }

    /// A replica that is closing or full leaves the task to another.
    async fn resume(
        self: &Arc<Self>,
        mut stored: StoredTask,
        revision: u64,
        handler: Handler,
    ) -> Result<(), BoxError> {
        if !self.is_open() {
            return Ok(());
        }
        stored.run = Some(new_id());
        let task = &stored.task;
        let message = task.history.last().cloned();
        let message = message.unwrap_or_else(|| Message::new(Role::User, None::<String>));
        let (request, ()) = Request::new(()).into_parts();
        let turn = Turn::inbound(&request.headers)
            .with_context_id(&task.context_id)
            .with_task_id(&task.id);

        let write = Write { must_be_due: true, ..self.to_write(&stored, revision) };
        let bytes = write.snapshot.len();
        let Ok(slot) = self.take_slot(stored, revision, bytes, Origin::Resumed) else {
            return Ok(());
        };
        if slot.claim(write).await? {
            tracing::info!(task = slot.running.id, "resuming a task");
            let running = slot.running.clone();
            let job =
                Job { message, request, metadata: None, active_extensions: Vec::new(), running };
            spawn(turn.scope(Step::Invocation("").run(Box::pin(slot.run(handler, job, bytes)))));
        }
        Ok(())
    }
}
