use std::{
    collections::HashSet,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use meshling_carrier::{CarrierError, Outcome, Step, retry::with_renewal};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, CustomRequest, ErrorCode,
    ListToolsRequest, PaginatedRequestParams, ServerResult, Tool,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Error, Progress, Session, ToolResult,
    tracking::{OnProgress, Tracker},
};

const MAX_TOOLS: usize = 50_000;
const MAX_ROUNDS: u32 = 10;
/// Grows with each round in which a server asks nothing but to be called again.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// How much a [`Client`] allows a server.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// For a call: 30 minutes.
    pub call: Duration,
    /// For a page of tools: a minute.
    pub page: Duration,
    /// How many such pages: 1,000.
    pub pages: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { call: Duration::from_mins(30), page: Duration::from_mins(1), pages: 1000 }
    }
}

/// Finds a server, vouches for it, and keeps sessions with it.
pub trait Carrier: fmt::Debug + Send + Sync + 'static {
    /// A session that may be used now. It is asked for every request, so it should reuse them.
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>>;

    /// Whether a request that was refused in this way may be retried once on a new session, for
    /// example after a token refresh.
    fn is_mendable(&self, _refusal: &Error) -> bool {
        false
    }

    /// Decides whether a tool may be called, before anything is sent.
    fn permit<'a>(
        &'a self,
        _client: &'a Client,
        _tool: &'a str,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Hears how each tool call ended, and how long it took.
    fn observe(&self, _took: Duration, _failure: Option<&Error>) {}

    /// The limits for its server.
    fn limits(&self) -> Limits {
        Limits::default()
    }
}

/// One session is the simplest carrier: it is never replaced.
impl Carrier for Session {
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        Box::pin(std::future::ready(Ok(self.clone())))
    }
}

/// The tools of one MCP server. Clones share their sessions.
#[derive(Clone, Debug)]
pub struct Client(Arc<dyn Carrier>);

impl Client {
    /// A client on the sessions that `carrier` supplies.
    pub fn new(carrier: impl Carrier) -> Self {
        Self(Arc::new(carrier))
    }

    /// Prepares a call, which is made when it is awaited. `arguments` must serialize to a JSON
    /// object, or be `()` for none.
    pub fn call(&self, tool: &str, arguments: impl Serialize) -> Call {
        let params = CallToolRequestParams::new(tool.to_owned());
        let params = match serde_json::to_value(arguments) {
            Ok(Value::Object(arguments)) => Ok(params.with_arguments(arguments)),
            Ok(Value::Null) => Ok(params.with_arguments(Default::default())),
            Ok(_) => Err(Error::Arguments("pass a struct or a map".into())),
            Err(error) => Err(Error::Arguments(error.to_string())),
        };
        Call { client: self.clone(), params, limit: self.0.limits().call, on_progress: None }
    }

    /// Every tool, from every page.
    pub async fn tools(&self) -> Result<Vec<Tool>, Error> {
        let (mut tools, mut cursors, mut cursor) = (Vec::new(), HashSet::new(), None);
        loop {
            let request =
                ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let ServerResult::ListToolsResult(page) =
                self.request(request.into(), self.0.limits().page).await?
            else {
                return Err(Error::BadAnswer("it is not a list of tools".into()));
            };
            tools.extend(page.tools);
            if tools.len() > MAX_TOOLS {
                return Err(Error::BadAnswer(format!(
                    "it lists more than the limit of {MAX_TOOLS} tools"
                )));
            }
            let Some(next) = page.next_cursor.filter(|next| !next.is_empty()) else {
                return Ok(tools);
            };
            if !cursors.insert(next.clone()) {
                return Err(Error::BadAnswer(
                    "its list of tools repeats a cursor, and would never end".into(),
                ));
            }
            let max_pages = self.0.limits().pages;
            if cursors.len() >= max_pages {
                return Err(Error::BadAnswer(format!(
                    "its list of tools is over the limit of {max_pages} pages"
                )));
            }
            cursor = Some(next);
        }
    }

    /// Changes each time that the server says that its tools have, until its present session ends.
    pub async fn watch_tools(&self) -> Result<tokio::sync::watch::Receiver<()>, Error> {
        Ok(self.0.session().await?.watch_tools())
    }

    /// Sends any other request, such as `resources/list`, and returns its result. `params` is an
    /// object, or null for none.
    pub async fn raw(&self, method: &str, params: Value) -> Result<Value, Error> {
        if method == "tools/call" {
            self.0.permit(self, params["name"].as_str().unwrap_or_default()).await?;
        }
        let request = CustomRequest::new(method, Some(params).filter(|params| !params.is_null()));
        let result =
            self.request(ClientRequest::CustomRequest(request), self.0.limits().call).await?;
        serde_json::to_value(result).map_err(|error| Error::BadAnswer(error.to_string()))
    }

    /// Boxed, because listing comes back through [`send`](Self::send).
    fn request(
        &self,
        request: ClientRequest,
        limit: Duration,
    ) -> BoxFuture<'_, Result<ServerResult, Error>> {
        Box::pin(async move {
            let tracker = Tracker::new(None);
            Ok(within(limit, &tracker, self.send(request, &tracker)).await?.1)
        })
    }

    /// Sends it again only if the first session turned it away unread, and a new one may take it.
    async fn send(
        &self,
        request: ClientRequest,
        tracker: &Arc<Tracker>,
    ) -> Result<(Session, ServerResult), Error> {
        let attempt = |session: &Session| {
            let (session, request) = (session.clone(), request.clone());
            async move { session.request(request, tracker).await }
        };
        let is_refused = |_: &_, answer: &Result<_, Error>| {
            answer
                .as_ref()
                .is_err_and(|error| matches!(error, Error::Closed) || self.0.is_mendable(error))
        };
        let (session, answer) = with_renewal(|| self.0.session(), attempt, is_refused).await?;
        match answer {
            // A tool's schema says which arguments go in headers too, and listing learns it.
            Err(Error::Rpc { code, .. })
                if code == ErrorCode::HEADER_MISMATCH.0
                    && session.mirrors_arguments()
                    && request.method() == "tools/call" =>
            {
                self.tools().await?;
                session.request(request, tracker).await.map(|answer| (session, answer))
            }
            answer => answer.map(|answer| (session, answer)),
        }
    }

    /// Since 2026-07-28, a server may answer with questions, and expects the call again with them
    /// answered.
    async fn converse(
        &self,
        mut params: CallToolRequestParams,
        tracker: &Arc<Tracker>,
    ) -> Result<ToolResult, Error> {
        self.0.permit(self, &params.name).await?;
        for round in 0..MAX_ROUNDS {
            let sent = self.send(CallToolRequest::new(params.clone()).into(), tracker).await;
            let (session, answer) = sent.map_err(|error| match error {
                // An earlier round has reached the tool.
                _ if round > 0 && !error.may_have_run() => {
                    Error::Interrupted(CarrierError::new(Outcome::MayHaveRun, error))
                }
                _ => error,
            })?;
            let answer = match answer {
                ServerResult::CallToolResult(result) => return Ok(result.into()),
                ServerResult::CustomResult(result) => result.0,
                other => json!(other),
            };
            if answer["resultType"] != "input_required" {
                return ToolResult::from_json(answer);
            }
            params.input_responses = session.answer_all(&answer["inputRequests"]).await?;
            params.request_state = answer["requestState"].as_str().map(Into::into);
            if params.input_responses.is_none() {
                tokio::time::sleep(ROUND_PAUSE * round).await;
            }
        }
        Err(Error::BadAnswer(format!(
            "it asked for more than the limit of {MAX_ROUNDS} rounds of input"
        )))
    }
}

async fn within<T>(
    limit: Duration,
    tracker: &Tracker,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let answer = tokio::time::timeout(limit, work).await;
    answer.unwrap_or_else(|_| Err(Error::TimedOut { limit, sent: tracker.was_queued() }))
}

/// A tool call that has not been made yet. Awaiting it sends the request at most once, and
/// dropping that future cancels it at the server, where it may already have run.
#[must_use = "a call is made only when it is awaited"]
pub struct Call {
    client: Client,
    params: Result<CallToolRequestParams, Error>,
    limit: Duration,
    on_progress: Option<OnProgress>,
}

impl Call {
    /// Gives up after `limit`, instead of the carrier's own, which is 30 minutes at most.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Passes the server's progress to `report`, in order and before the result. It must not block.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Box::new(report)), ..self }
    }
}

impl IntoFuture for Call {
    type Output = Result<ToolResult, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (params, since) = (self.params?, Instant::now());
            let name = params.name.clone();
            let call = async {
                let tracker = Tracker::new(self.on_progress);
                // Boxed, or each wrapper around it would move kilobytes.
                within(self.limit, &tracker, Box::pin(self.client.converse(params, &tracker))).await
            };
            let result = Step::Tool(&name).run(call).await;
            self.client.0.observe(since.elapsed(), result.as_ref().err());
            result
        })
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tool = self.params.as_ref().map(|params| &params.name);
        f.debug_struct("Call")
            .field("tool", &tool)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}
