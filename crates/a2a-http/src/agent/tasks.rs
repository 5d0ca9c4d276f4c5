//! Starting, following and ending an agent's tasks.

mod running;

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use http::request::Parts;
use meshling_carrier::{Step, Turn};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) use self::running::{MAX_TASK, Running};
use super::{Answer, Job, Requester, StoredTask, rpc::Refusal, store::AnyStore};
use crate::{BoxError, Message, Role, Task, TaskState, TaskStatus, error::code};

const MAX_RUNNING: usize = 4096;

pub(super) type Handler =
    Arc<dyn Fn(Job) -> BoxFuture<'static, Result<Answer, BoxError>> + Send + Sync>;

pub(super) struct Tasks {
    shared: Arc<Shared>,
    stop: DropGuard,
}

struct Shared {
    handler: Handler,
    store: Arc<dyn AnyStore>,
    running: Mutex<HashMap<String, Arc<Running>>>,
    /// Held from reading a stored task to acting on it, so that two requests cannot both do so.
    resuming: tokio::sync::Mutex<()>,
}

pub(super) enum Found {
    Running(Arc<Running>),
    Stored(Box<StoredTask>),
}

/// A task that has been accepted. Its handler starts when `go` is dropped, so that a stream can
/// listen first.
pub(super) struct Accepted {
    pub(super) running: Arc<Running>,
    pub(super) go: oneshot::Sender<()>,
}

impl Tasks {
    pub(super) fn new(handler: Handler, store: Arc<dyn AnyStore>) -> Arc<Self> {
        let shared =
            Shared { handler, store, running: Mutex::default(), resuming: Default::default() };
        Arc::new(Self { shared: shared.into(), stop: CancellationToken::new().drop_guard() })
    }

    pub(super) fn handler(&self) -> Handler {
        self.shared.handler.clone()
    }

    pub(super) async fn accept(
        &self,
        mut message: Message,
        request: Parts,
    ) -> Result<Accepted, Refusal> {
        let (mut task, _resuming) = match message.task_id.as_deref().filter(|id| !id.is_empty()) {
            None => (new_task(&message), None),
            Some(id) => {
                let resuming = self.shared.resuming.lock().await;
                (awaiting(self.find(id, &request).await?, &message)?, Some(resuming))
            }
        };
        (message.task_id, message.context_id) =
            (Some(task.id.clone()), Some(task.context_id.clone()));
        task.history.extend(task.status.message.take().into_iter().chain([message.clone()]));
        task.status = TaskStatus::now(TaskState::Working, None);
        let turn = Turn::inbound(&request.headers)
            .with_context_id(&task.context_id)
            .with_task_id(&task.id);

        let id = task.id.clone();
        let running = Running::new(task, owner(&request), self.stop.token().child_token())
            .map_err(|error| Refusal::new(code::INVALID_PARAMS, error))?;
        {
            let mut all = self.shared.running.lock();
            if all.len() >= MAX_RUNNING {
                return Err(Refusal::new(
                    code::BUSY,
                    format!("the agent is at its limit of {MAX_RUNNING} running tasks"),
                ));
            }
            all.insert(id, running.clone());
        }
        let (go, gone) = oneshot::channel();
        let job = Job { message, request, running: running.clone() };
        tokio::spawn(turn.scope(Step::Invocation("").run(self.shared.clone().run(job, gone))));
        Ok(Accepted { running, go })
    }

    /// Another requester's task is as good as absent.
    pub(super) async fn find(&self, id: &str, request: &Parts) -> Result<Found, Refusal> {
        let found = self.shared.find(id).await.map_err(store_failure)?.filter(|found| {
            let started_by = match found {
                Found::Running(running) => &running.owner,
                Found::Stored(stored) => &stored.owner,
            };
            *started_by == owner(request)
        });
        found.ok_or_else(|| Refusal::new(code::TASK_NOT_FOUND, "there is no such task"))
    }

    pub(super) async fn cancel(&self, id: &str, request: &Parts) -> Result<Task, Refusal> {
        if let Found::Running(running) = self.find(id, request).await? {
            running.cancel.cancel();
            let task = running.settled().await;
            if task.status.state == TaskState::Canceled {
                return Ok(task);
            }
        }
        let _resuming = self.shared.resuming.lock().await;
        match self.find(id, request).await? {
            Found::Stored(mut stored) if !stored.task.status.state.is_terminal() => {
                stored.task.status = TaskStatus::now(TaskState::Canceled, None);
                self.shared.store.put((*stored).clone()).await.map_err(store_failure)?;
                Ok(stored.task)
            }
            _ => Err(Refusal::new(code::TASK_NOT_CANCELABLE, "the task has ended")),
        }
    }
}

impl Shared {
    async fn find(&self, id: &str) -> Result<Option<Found>, BoxError> {
        let mut stored = None;
        // Twice, since a task may begin or end between the two looks.
        for _ in 0..2 {
            if let Some(running) = self.running.lock().get(id) {
                return Ok(Some(Found::Running(running.clone())));
            }
            stored = self.store.get(id).await?.map(Box::new);
            if stored.as_ref().is_none_or(|stored| stored.task.status.state.is_settled()) {
                return Ok(stored.map(Found::Stored));
            }
        }
        Ok(stored.map(|mut orphan| {
            let why = Message::new(Role::Agent, ["The agent stopped before the task had ended."]);
            orphan.task.status = TaskStatus::now(TaskState::Failed, Some(why));
            Found::Stored(orphan)
        }))
    }
    async fn run(self: Arc<Self>, job: Job, go: oneshot::Receiver<()>) {
        let running = job.running.clone();
        go.await.ok();
        let work = async {
            self.save(&running, running.snapshot()).await?;
            (self.handler)(job).await
        };
        let answer =
            match running.cancel.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await {
                None => Answer::canceled(),
                Some(ended) => {
                    ended.unwrap_or_else(|_| Err("it panicked".into())).unwrap_or_else(|error| {
                        tracing::warn!(%error, "an agent's handler failed");
                        Answer::failed("The agent failed.")
                    })
                }
            };
        // Saved before it is told, so that a caller's next request finds what it has just heard.
        let task = running.conclude(answer);
        if let Err(error) = self.save(&running, task.clone()).await {
            tracing::error!(%error, task = task.id, "could not save a task");
        }
        self.running.lock().remove(&task.id);
        running.settle(task.status);
    }

    async fn save(&self, running: &Running, task: Task) -> Result<(), BoxError> {
        let saving =
            async { self.store.put(StoredTask { task, owner: running.owner.clone() }).await };
        AssertUnwindSafe(saving)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Err("the store panicked".into()))
    }
}

fn new_task(message: &Message) -> Task {
    let new_id = || uuid::Uuid::new_v4().to_string();
    Task {
        id: new_id(),
        context_id: message.context_id.clone().filter(|id| !id.is_empty()).unwrap_or_else(new_id),
        status: TaskStatus::now(TaskState::Submitted, None),
        artifacts: Vec::new(),
        history: Vec::new(),
        metadata: None,
    }
}

/// The task, if it is waiting for `message`.
fn awaiting(found: Found, message: &Message) -> Result<Task, Refusal> {
    let task = match found {
        Found::Stored(stored) if stored.task.status.state == TaskState::InputRequired => {
            stored.task
        }
        _ => {
            return Err(Refusal::new(
                code::UNSUPPORTED_OPERATION,
                "the task is not waiting for a message",
            ));
        }
    };
    match &message.context_id {
        Some(id) if !id.is_empty() && *id != task.context_id => {
            Err(Refusal::new(code::INVALID_PARAMS, "the task belongs to another context"))
        }
        _ => Ok(task),
    }
}

fn owner(request: &Parts) -> Option<String> {
    request.extensions.get().map(|Requester(name)| name.clone())
}

fn store_failure(error: BoxError) -> Refusal {
    tracing::error!(%error, "the task store failed");
    Refusal::new(code::INTERNAL, "the task store failed")
}
