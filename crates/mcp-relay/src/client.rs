use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, CustomRequest, ListToolsRequest,
    PaginatedRequestParams, ServerResult, Tool,
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Error, Progress, Session, ToolResult,
    tracking::{OnProgress, Tracker},
};

const MAX_TOOLS: usize = 50_000;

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
                self.request(request.into(), self.0.limits().page, None).await?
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

    /// Sends any other request, such as `resources/list`, and returns its result. `params` is an
    /// object, or null for none.
    pub async fn raw(&self, method: &str, params: Value) -> Result<Value, Error> {
        let request = CustomRequest::new(method, Some(params).filter(|params| !params.is_null()));
        let result =
            self.request(ClientRequest::CustomRequest(request), self.0.limits().call, None).await?;
        serde_json::to_value(result).map_err(|error| Error::BadAnswer(error.to_string()))
    }

    async fn request(
        &self,
        request: ClientRequest,
        limit: Duration,
        on_progress: Option<OnProgress>,
    ) -> Result<ServerResult, Error> {
        let (tracker, mut handed_over) = (Tracker::new(on_progress), false);
        let exchange = async {
            let session = self.0.session().await?;
            handed_over = true;
            match session.request(request.clone(), &tracker).await {
                // The session ended first, so this is still the request's first trip.
                Err(Error::Closed) => self.0.session().await?.request(request, &tracker).await,
                answer => answer,
            }
        };
        let answer = tokio::time::timeout(limit, exchange).await;
        answer.unwrap_or(Err(Error::TimedOut { limit, sent: handed_over }))
    }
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
            match self
                .client
                .request(CallToolRequest::new(self.params?).into(), self.limit, self.on_progress)
                .await?
            {
                ServerResult::CallToolResult(result) => Ok(result.into()),
                ServerResult::CustomResult(result) => ToolResult::from_json(result.0),
                _ => Err(Error::BadAnswer("it is not a tool's result".into())),
            }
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
