//! A call that goes on at its server. Up to 2025-11-25 its result is waited for with `tasks/result`.
//! Since then it is polled for, and its questions come with its status.

use std::{collections::HashSet, sync::Arc, time::Duration};

use meshling_runtime::{
    Handle,
    time::{sleep, timeout},
};
use serde::Deserialize;
use serde_json::json;

use super::Client;
use crate::{
    Error, Json, Object, Session, ToolResult,
    endpoint::Tracker,
    message::{RpcError, TASK_RESULT},
};

const USUAL_POLL_MS: u64 = 500;
const POLL_ATTEMPTS: u32 = 5;
const POLL_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(10);

/// A tool call that goes on at its server, from [`Call::start`](crate::Call::start). Dropping it
/// leaves the call running.
#[derive(Debug)]
pub struct Task(State);

#[derive(Debug)]
enum State {
    Done(Object),
    Running(Running),
}

#[derive(Clone, Debug)]
struct Running {
    client: Client,
    /// Only the server that made a task knows it.
    session: Session,
    id: String,
}

/// How far a [`Task`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// It is running.
    Working,
    /// It has a question, which [`Task::result`] passes to the client's handlers.
    InputRequired,
    /// It has a result.
    Completed,
    /// It has ended with an error.
    Failed,
    /// It was cancelled.
    Cancelled,
}

impl Task {
    /// The server's ID for it, unless the server answered at once.
    pub fn id(&self) -> Option<&str> {
        match &self.0 {
            State::Done(_) => None,
            State::Running(running) => Some(&running.id),
        }
    }

    /// Asks the server how far it has got.
    pub async fn status(&self) -> Result<TaskStatus, Error> {
        let State::Running(running) = &self.0 else { return Ok(TaskStatus::Completed) };
        status_of(&running.ask_briefly("tasks/get").await?)
    }

    /// Waits for its result, for up to the carrier's limit for a call. It may be called again.
    pub async fn result(&self) -> Result<ToolResult, Error> {
        let result = match &self.0 {
            State::Done(result) => result.clone(),
            State::Running(running) => {
                let tracker = running.tracker();
                running
                    .client
                    .within(None, &tracker, Box::pin(running.wait(&tracker)))
                    .await
                    .map_err(Error::after_running)?
            }
        };
        ToolResult::from_object(result, false)
    }

    /// Asks the server to stop it.
    pub async fn cancel(&self) -> Result<(), Error> {
        let State::Running(running) = &self.0 else { return Ok(()) };
        running.ask_briefly("tasks/cancel").await.map(drop)
    }

    pub(super) fn done(result: Object) -> Self {
        Self(State::Done(result))
    }

    /// `result` is either a task that the server has started, or the request's own result.
    pub(super) fn of(client: &Client, session: Session, result: Object, tracker: &Tracker) -> Self {
        match crate::result::task_id(&result).filter(|_| tracker.wants_task()) {
            Some(id) => Self(State::Running(Running { client: client.clone(), session, id })),
            None => Self::done(result),
        }
    }

    /// Waits for its result. Dropping the future cancels the task, as it would a plain call.
    pub(super) async fn finished(self, tracker: &Arc<Tracker>) -> Result<Object, Error> {
        let running = match self.0 {
            State::Done(result) => return Ok(result),
            State::Running(running) => running,
        };
        let mut guard = CancelOnDrop(Some(running.clone()));
        let result = Box::pin(running.wait(tracker)).await;
        // Once the server has given its result or its error, there is nothing left to cancel.
        guard.0.take_if(|_| matches!(result, Ok(_) | Err(Error::Rpc { .. })));
        result.map_err(Error::after_running)
    }

    /// For a request that has been waited for.
    pub(super) fn into_result(self) -> Result<Object, Error> {
        match self.0 {
            State::Done(result) => Ok(result),
            State::Running(_) => Err(Error::BadAnswer("it is a task, and not its result".into())),
        }
    }
}

impl Running {
    fn tracker(&self) -> Arc<Tracker> {
        let tracker = Tracker::new(self.client.carrier.limits().call, None);
        tracker.set_wants_task(true);
        tracker
    }

    async fn ask(
        &self,
        method: &str,
        params: Object,
        tracker: &Arc<Tracker>,
    ) -> Result<Object, Error> {
        self.session.request(method, params.with("taskId", json!(self.id)), tracker).await
    }

    async fn ask_briefly(&self, method: &str) -> Result<Object, Error> {
        let limit = self.client.carrier.limits().page;
        let answer = timeout(limit, self.ask(method, Object::new(), &self.tracker())).await;
        answer.unwrap_or(Err(Error::TimedOut { limit, sent: true }))
    }

    /// Asking is harmless, and a server that is away for a moment may still have the task.
    async fn poll(&self, tracker: &Arc<Tracker>) -> Result<Object, Error> {
        for _ in 1..POLL_ATTEMPTS {
            match self.ask("tasks/get", Object::new(), tracker).await {
                Err(Error::Carrier(_) | Error::Status { .. } | Error::Interrupted(_))
                    if self.session.is_open() =>
                {
                    sleep(POLL_RETRY).await
                }
                answer => return answer,
            }
        }
        self.ask("tasks/get", Object::new(), tracker).await
    }

    async fn wait(&self, tracker: &Arc<Tracker>) -> Result<Object, Error> {
        if !self.session.is_modern() {
            return self.ask(TASK_RESULT, Object::new(), tracker).await;
        }
        // A poll may still show a question that has been answered.
        let mut answered = HashSet::new();
        loop {
            let task = self.poll(tracker).await?;
            match status_of(&task)? {
                TaskStatus::Completed => return Ok(task.object("result").unwrap_or_default()),
                TaskStatus::Failed => {
                    let unexplained = || Json::from(json!("the task failed"));
                    let error = task.get("error").cloned().unwrap_or_else(unexplained);
                    return Err(self.session.failed(RpcError::from_json(&error).into()));
                }
                TaskStatus::Cancelled => {
                    return Err(RpcError::internal("the task was cancelled").into());
                }
                TaskStatus::Working | TaskStatus::InputRequired => {}
            }
            let mut questions = task.object("inputRequests").unwrap_or_default();
            questions.retain(|key, _| answered.insert(key.to_owned()));
            if questions.is_empty() {
                let pause =
                    Duration::from_millis(task.read("pollIntervalMs").unwrap_or(USUAL_POLL_MS));
                sleep(pause.clamp(SHORTEST_POLL, LONGEST_POLL)).await;
            } else {
                let answers = self.session.answer_all(&questions).await?;
                self.ask("tasks/update", Object::new().with("inputResponses", answers), tracker)
                    .await?;
            }
        }
    }
}

fn status_of(task: &Object) -> Result<TaskStatus, Error> {
    task.read("status").ok_or_else(|| Error::BadAnswer("it is not a task's status".into()))
}

struct CancelOnDrop(Option<Running>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some((running, runtime)) = self.0.take().zip(Handle::try_current().ok()) {
            runtime.spawn(async move { running.ask_briefly("tasks/cancel").await.ok() });
        }
    }
}
