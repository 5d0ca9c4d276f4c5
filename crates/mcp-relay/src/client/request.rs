//! A request from its first sending to its result, through any rounds of input and any task.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_carrier::{CallReport, Step};
use meshling_runtime::time::{Instant, sleep};
use rmcp::model::ErrorCode;

use super::{Client, Task, visit::Visit};
use crate::{
    Error, Object, Origin, Progress,
    endpoint::{OnProgress, Tracker},
    message::TASK_RESULT,
    revision::TASKS_EXTENSION,
};

const MAX_ROUNDS: u32 = 10;
/// Grows with each round in which a server asks nothing but to be called again.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// A request that has not been made yet. Awaiting it gives the server's result as it was written, once
/// the server's questions have been answered. Dropping that future cancels it.
#[must_use = "a request is made only when it is awaited"]
pub struct Request {
    pub(super) client: Client,
    pub(super) method: String,
    pub(super) params: Result<Object, Error>,
    /// The name that a `tools/call` has in its parameters.
    pub(super) tool: Option<String>,
    pub(super) limit: Option<Duration>,
    pub(super) on_progress: Option<OnProgress>,
    pub(super) origin: Option<Origin>,
}

impl Request {
    /// Gives up after `limit`, instead of the carrier's own.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Passes the server's progress to `report`, in order and before the result. It must not block.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Box::new(report)), ..self }
    }

    /// Makes it for another client's request, as [`Call::on_behalf_of`](crate::Call::on_behalf_of) does.
    pub fn on_behalf_of(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// With `wants_task`, it returns as soon as the server has started one.
    pub(super) async fn make(self, wants_task: bool) -> Result<Task, Error> {
        let Self { client, method, params, tool, limit, on_progress, origin } = self;
        let params = params?;
        let since = Instant::now();
        // A caller's own short limit does not make a busy server a frozen one, and a task does not
        // keep its server busy.
        let busy_for = limit
            .filter(|_| method != TASK_RESULT)
            .unwrap_or_default()
            .max(client.carrier.limits().call);
        let tracker = Tracker::for_origin(busy_for, on_progress, origin);
        tracker.set_wants_task(wants_task);
        // Boxed, or each wrapper around it would move kilobytes.
        let work = Box::pin(async {
            client.permit(&method, tool.as_deref()).await?;
            let task = converse(&client, &method, params, &tracker).await?;
            if wants_task { Ok(task) } else { task.finished(&tracker).await.map(Task::done) }
        });
        let work = client.within(limit, &tracker, work);
        let Some(tool) = &tool else { return work.await };
        let mut report = client.carrier.report(CallReport::outbound(tool));
        let result = Step::Tool(tool).call(report.service(), work).await;
        report
            .end_phase("connect", tracker.connected_at.get().copied().unwrap_or_else(Instant::now));
        report.end(result.as_ref().err().map(Error::outcome));
        client.carrier.observe(since.elapsed(), result.as_ref().err());
        result
    }
}

/// A server may answer with questions, and expect the request again with them answered.
async fn converse(
    client: &Client,
    method: &str,
    first: Object,
    tracker: &Arc<Tracker>,
) -> Result<Task, Error> {
    let mut params = first.clone();
    let mut visit = Visit::NotAsked;
    for round in 0..MAX_ROUNDS {
        let sent = client.send(method, &params, tracker).await;
        let after_round = |error: Error| if round > 0 { error.after_running() } else { error };
        let (session, answer) = sent.map_err(after_round)?;
        // A client of the server's own kind deals with its questions and tasks itself.
        if tracker
            .origin
            .as_ref()
            .is_some_and(|origin| session.is_modern() == origin.modern().is_some())
            && !tracker.wants_task()
        {
            return answer.map(Task::done).map_err(after_round);
        }
        let result = match answer {
            Ok(result) if is_input_required(&result) => result,
            Ok(result) => return Ok(Task::of(client, session, result, tracker)),
            Err(error) if needs_tasks(&error) && !tracker.wants_task() => {
                tracker.set_wants_task(true);
                continue;
            }
            Err(error) if visit.may_help(&session, &error).await => continue,
            Err(error) => return Err(after_round(error)),
        };
        params = first.clone();
        if let Some(state) = result.get("requestState").filter(|state| !state.is_null()) {
            params.set("requestState", state.clone());
        }
        match result.object("inputRequests").filter(|requests| !requests.is_empty()) {
            Some(requests) => params.set("inputResponses", session.answer_all(&requests).await?),
            None => sleep(ROUND_PAUSE * round).await,
        }
    }
    Err(Error::BadAnswer(format!(
        "it asked for more than the limit of {MAX_ROUNDS} rounds of input"
    )))
}

fn is_input_required(result: &Object) -> bool {
    result.read::<String>("resultType").as_deref() == Some("input_required")
}

/// Whether a modern server has refused the request because it can only be run as a task.
fn needs_tasks(refusal: &Error) -> bool {
    matches!(refusal, Error::Rpc { code, data: Some(data), .. }
        if *code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY.0
            && data["requiredCapabilities"]["extensions"][TASKS_EXTENSION].is_object())
}

impl IntoFuture for Request {
    type Output = Result<Object, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.make(false).await?.into_result() })
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("tool", &self.tool)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}
