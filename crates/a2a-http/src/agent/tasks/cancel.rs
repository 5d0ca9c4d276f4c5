//! Cancelling a task, wherever it runs.

use std::sync::Arc;

use super::{MAX_CONFLICTS, Tasks, running::Interruption, too_many_conflicts};
use crate::{
    Task, TaskState, TaskStatus,
    agent::fault::Fault,
    error::code,
    store::{Entry, Versioned},
};

impl Tasks {
    /// A running task counts as cancelled only once its handler has been dropped, or its owner has
    /// died.
    pub(crate) async fn cancel(
        self: &Arc<Self>,
        id: &str,
        caller: Option<&str>,
    ) -> Result<Task, Fault> {
        for _ in 0..MAX_CONFLICTS {
            let found = self.find(id, caller).await?;
            if found.stored.task.status.state.is_terminal() {
                return Err(Fault::new(code::TASK_NOT_CANCELABLE, "the task has ended"));
            }
            let task = match found.stored.run {
                Some(_) => self.stop_run(found).await?,
                None => self.cancel_in_store(found).await?,
            };
            if let Some(task) = task.filter(|task| task.status.state == TaskState::Canceled) {
                return Ok(task);
            }
        }
        Err(too_many_conflicts())
    }

    async fn stop_run(self: &Arc<Self>, found: Versioned) -> Result<Option<Task>, Fault> {
        let task = found.stored.task.clone();
        // It is stored even for a run in this process, which may die before it has stopped.
        let is_requested = found.stored.is_cancel_requested;
        if !is_requested && !self.amend(found, Entry::Cancel).await.map_err(Fault::of_store)? {
            return Ok(None);
        }
        if let Some(running) = self.slots.get(&task.id) {
            running.interrupt(Interruption::Cancel);
            running.mark_seen_to_end();
        }
        self.settled_from(task).await.map(Some)
    }

    async fn cancel_in_store(self: &Arc<Self>, found: Versioned) -> Result<Option<Task>, Fault> {
        let Versioned { mut stored, revision, .. } = found;
        stored.settle(TaskStatus::now(TaskState::Canceled, None));
        let written = self.write_and_notify(&stored, self.to_write(&stored, revision)).await;
        Ok(written.map_err(Fault::of_store)?.then_some(stored.task))
    }
}
