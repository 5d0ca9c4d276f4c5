//! Taking on a message: a new task, or the next turn of one that waits for its caller.

use std::sync::Arc;

use http::request::Parts;
use meshling_carrier::{Step, Turn};
use meshling_runtime::spawn;
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::{
    MAX_CONFLICTS, Tasks, is_shallow, is_storable,
    running::{Origin, Running},
    slots::Slot,
    too_many_conflicts,
};
use crate::{
    BoxError, Job, Message, Task, TaskState, TaskStatus, TaskTooLarge,
    agent::{fault::Fault, requester, settings::StoreKind},
    dialect::to_json,
    drain::Drain,
    new_id,
    store::{Entry, StoredTask, Versioned, Webhook, Write},
};

/// A message, with all that came with it.
pub(crate) struct Submission {
    pub(crate) message: Message,
    pub(crate) request: Parts,
    pub(crate) metadata: Option<Map<String, Value>>,
    pub(crate) active_extensions: Vec<String>,
    pub(crate) webhook: Option<Webhook>,
}

enum Claim {
    Made,
    /// Another write got in first. It may have been only about a webhook.
    Outrun(Box<Submission>),
    Failed(BoxError),
}

impl Tasks {
    /// Returns once the task is stored. `watch` sees it before its handler can change it.
    pub(crate) async fn accept<T>(
        self: &Arc<Self>,
        submission: Submission,
        watch: impl Fn(&Arc<Running>) -> T,
    ) -> Result<T, Fault> {
        let mut submission = Box::new(submission);
        for _ in 0..MAX_CONFLICTS {
            let (slot, write, turn) = self.prepare(&mut submission).await?;
            let watching = watch(&slot.running);
            // In a task of its own, so that a caller who hangs up leaves no claim without a run.
            let (tell, told) = oneshot::channel();
            let run = Box::pin(claim_and_run(slot, write, submission, tell));
            spawn(turn.scope(Step::Invocation("").run(run)));
            match told.await.unwrap_or_else(|_| Claim::Failed("the store panicked".into())) {
                Claim::Made => return Ok(watching),
                Claim::Outrun(returned) => submission = returned,
                Claim::Failed(error) => return Err(Fault::of_store(error)),
            }
        }
        Err(too_many_conflicts())
    }

    /// A place for the run, the write that claims its task, and the turn that it is to run in.
    async fn prepare(
        self: &Arc<Self>,
        submission: &mut Submission,
    ) -> Result<(Slot, Write, Turn), Fault> {
        let Submission { message, request, webhook, .. } = submission;
        let server = request.extensions.get::<Drain>().cloned();
        // A question's answer has nowhere else to go, unless other replicas share the store.
        let could_go_elsewhere =
            given(&message.task_id).is_none() || self.settings.store_kind == StoreKind::Shared;
        let check_open = || match could_go_elsewhere && self.is_closing(server.as_ref()) {
            true => Err(Fault::unavailable("the agent is closing")),
            false => Ok(()),
        };
        check_open()?;
        // A write that fails may have been made, so it is better not to try one.
        if self.upkeep.has_lost_the_store() {
            return Err(Fault::unavailable("the agent's task store does not answer"));
        }
        let (mut stored, revision) = self.addressed(message, request).await?;
        let task = &mut stored.task;
        message.task_id = Some(task.id.clone());
        message.context_id = Some(task.context_id.clone());
        task.history.extend(task.status.message.take().into_iter().chain([message.clone()]));
        task.status = TaskStatus::now(TaskState::Working, None);
        let turn = turn_of(request).with_context_id(&task.context_id).with_task_id(&task.id);
        if let Some(webhook) = webhook {
            self.check_webhook(&stored, webhook)?;
            stored.apply(Entry::SetWebhook(webhook.clone()));
        }
        // A question that has been answered is no news.
        stored.webhooks.iter_mut().for_each(|webhook| webhook.is_owed = false);
        stored.run = Some(new_id());

        let write = self.to_write(&stored, revision);
        let bytes = write.snapshot.len();
        let is_readable =
            is_shallow(write.snapshot.as_bytes()) || is_shallow(to_json(message).as_bytes());
        if bytes > self.settings.limits.task_bytes || !is_readable {
            return Err(Fault::invalid(TaskTooLarge { limit: self.settings.limits.task_bytes }));
        }
        let slot = self.take_slot(stored, revision, bytes, Origin::Request(server.clone()))?;
        // A drain that began while the store was read has not seen this slot.
        check_open()?;
        Ok((slot, write, turn))
    }

    pub(super) fn take_slot(
        self: &Arc<Self>,
        stored: StoredTask,
        replaces: u64,
        bytes: usize,
        origin: Origin,
    ) -> Result<Slot, Fault> {
        let max_bytes = self.settings.limits.task_bytes;
        let stop = self.stop.child_token();
        Slot::take(self, Running::new(stored, replaces, bytes, max_bytes, origin, stop))
    }

    /// The task that `message` is for, and its revision.
    async fn addressed(
        self: &Arc<Self>,
        message: &Message,
        request: &Parts,
    ) -> Result<(StoredTask, u64), Fault> {
        let (task_id, context_id) = (given(&message.task_id), given(&message.context_id));
        let Some(task_id) = task_id else {
            let context_id = context_id.unwrap_or_else(new_id);
            if !is_storable(&context_id) {
                return Err(Fault::invalid("a context ID cannot hold a NUL"));
            }
            let owner = requester(request).map(Into::into);
            return Ok((StoredTask::new(Task::new(new_id(), context_id), owner), 0));
        };

        let Versioned { stored, revision, .. } = self.find(&task_id, requester(request)).await?;
        if !stored.is_settled() || stored.task.status.state.is_terminal() {
            return Err(Fault::unsupported("the task is not waiting for a message"));
        }
        if context_id.is_some_and(|id| id != stored.task.context_id) {
            return Err(Fault::invalid("the task belongs to another context"));
        }
        Ok((stored, revision))
    }
}

async fn claim_and_run(
    slot: Slot,
    write: Write,
    submission: Box<Submission>,
    tell: oneshot::Sender<Claim>,
) {
    let bytes = write.snapshot.len();
    let refusal = match slot.claim(write).await {
        Ok(true) => {
            tell.send(Claim::Made).ok();
            let Submission { message, request, metadata, active_extensions, .. } = *submission;
            let job = Job {
                message,
                request,
                metadata,
                active_extensions,
                running: slot.running.clone(),
            };
            let handler = slot.tasks.settings.handler.clone();
            return slot.run(handler, job, bytes).await;
        }
        Ok(false) => Claim::Outrun(submission),
        Err(error) => Claim::Failed(error),
    };
    drop(slot);
    tell.send(refusal).ok();
}

fn given(id: &Option<String>) -> Option<String> {
    id.clone().filter(|id| !id.is_empty())
}

/// The turn that a carrier has begun for the request, or else a new one.
fn turn_of(request: &Parts) -> Turn {
    request.extensions.get::<Turn>().cloned().unwrap_or_else(|| Turn::inbound(&request.headers))
}
