use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use meshling_carrier::{CarrierError, Outcome, Step};
use serde_json::json;

use super::{Client, within};
use crate::{
    Error, Json, Object, Progress, ToolResult,
    endpoint::{OnProgress, Tracker},
    message::CALL,
};

const MAX_ROUNDS: u32 = 10;
/// Grows with each round in which a server asks nothing but to be called again.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// A tool call that has not been made yet. Awaiting it sends the request at most once, and
/// dropping that future cancels it at the server, where it may already have run.
#[must_use = "a call is made only when it is awaited"]
pub struct Call {
    client: Client,
    tool: String,
    arguments: Result<Json, Error>,
    other_params: Object,
    limit: Option<Duration>,
    on_progress: Option<OnProgress>,
}

impl Call {
    pub(super) fn new(client: Client, tool: &str, arguments: Result<Json, Error>) -> Self {
        let tool = tool.into();
        Self {
            client,
            tool,
            arguments,
            other_params: Object::new(),
            limit: None,
            on_progress: None,
        }
    }

    /// Gives up after `limit`, instead of the carrier's own, which is 30 minutes at most.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Passes the server's progress to `report`, in order and before the result. It must not block.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Box::new(report)), ..self }
    }

    /// Sends these members too, such as `_meta`, beside the tool's name and its arguments.
    pub fn with_params(self, other_params: Object) -> Self {
        Self { other_params, ..self }
    }

    async fn make(self) -> Result<ToolResult, Error> {
        let Self { client, tool, arguments, mut other_params, limit, on_progress } = self;
        // A server that ignores case would take `Name` for the tool, which was never permitted.
        other_params.retain(|member, _| !member.eq_ignore_ascii_case("name"));
        let params = other_params.with("name", json!(tool)).with("arguments", arguments?);
        let since = Instant::now();
        let usual_limit = client.0.limits().call;
        let limit = limit.unwrap_or(usual_limit);
        // A caller's own short limit does not make a busy server a frozen one.
        let tracker = Tracker::new(limit.max(usual_limit), on_progress);
        // Boxed, or each wrapper around it would move kilobytes.
        let call = within(limit, &tracker, Box::pin(converse(&client, &tool, params, &tracker)));
        let result = Step::Tool(&tool).run(call).await;
        client.0.observe(since.elapsed(), result.as_ref().err());
        result
    }
}

/// Since 2026-07-28, a server may answer with questions, and expects the call again with them
/// answered.
async fn converse(
    client: &Client,
    tool: &str,
    first: Object,
    tracker: &Arc<Tracker>,
) -> Result<ToolResult, Error> {
    client.0.permit(client, tool).await?;
    let mut params = first.clone();
    for round in 0..MAX_ROUNDS {
        let sent = client.send(CALL, &params, tracker).await;
        let (session, result) = sent.map_err(|error| match error {
            // An earlier round has reached the tool.
            _ if round > 0 && !error.may_have_run() => {
                Error::Interrupted(CarrierError::new(Outcome::MayHaveRun, error))
            }
            _ => error,
        })?;
        if result.read::<String>("resultType").as_deref() != Some("input_required") {
            return ToolResult::from_object(result);
        }
        params = first.clone();
        if let Some(state) = result.get("requestState").filter(|state| !state.is_null()) {
            params.set("requestState", state.clone());
        }
        match result.object("inputRequests").filter(|requests| !requests.is_empty()) {
            Some(requests) => params.set("inputResponses", session.answer_all(&requests).await?),
            None => tokio::time::sleep(ROUND_PAUSE * round).await,
        }
    }
    Err(Error::BadAnswer(format!(
        "it asked for more than the limit of {MAX_ROUNDS} rounds of input"
    )))
}

impl IntoFuture for Call {
    type Output = Result<ToolResult, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.make())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("tool", &self.tool)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}
