mod call;
mod listing;

use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_carrier::retry::with_renewal;
use rmcp::model::{ErrorCode, Tool};
use serde::Serialize;
use serde_json::Value;

pub use self::call::Call;
pub(crate) use self::listing::KeptListing;
use crate::{Error, Json, Object, Session, endpoint::Tracker, gate::only_name, message::CALL};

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
    /// object, or be `()` for none. A [`Json`] is sent exactly as it is.
    pub fn call(&self, tool: &str, arguments: impl Serialize) -> Call {
        Call::new(self.clone(), tool, Json::arguments(arguments))
    }

    /// Every tool, from every page. [`definitions`](Self::definitions) has the members that rmcp
    /// does not know, too.
    pub async fn tools(&self) -> Result<Vec<Tool>, Error> {
        Ok(self.definitions().await?.iter().map(|definition| definition.tool().clone()).collect())
    }

    /// Changes each time that the server says that its tools have, until its present session ends.
    pub async fn watch_tools(&self) -> Result<tokio::sync::watch::Receiver<()>, Error> {
        Ok(self.0.session().await?.watch_tools())
    }

    /// Sends any other request, such as `resources/list`, and returns its result. `params` is an
    /// object, or null for none.
    pub async fn raw(&self, method: &str, params: Value) -> Result<Value, Error> {
        let params = Json::arguments(params)?.to_object().unwrap_or_default();
        if method == CALL {
            let tool = only_name(&params)
                .ok_or_else(|| Error::Arguments("tools/call must name exactly one tool".into()))?;
            self.0.permit(self, &tool).await?;
        }
        let (_, result) = self.request(method, &params, self.0.limits().call).await?;
        Json::from(result).parse().map_err(|error| Error::BadAnswer(error.to_string()))
    }

    /// Boxed, because listing comes back through [`send`](Self::send).
    fn request<'a>(
        &'a self,
        method: &'a str,
        params: &'a Object,
        limit: Duration,
    ) -> BoxFuture<'a, Result<(Session, Object), Error>> {
        Box::pin(async move {
            let tracker = Tracker::new(limit, None);
            within(limit, &tracker, self.send(method, params, &tracker)).await
        })
    }

    /// Sends it again only if the first session turned it away unread, and a new one may take it.
    async fn send(
        &self,
        method: &str,
        params: &Object,
        tracker: &Arc<Tracker>,
    ) -> Result<(Session, Object), Error> {
        let was_sent_before = tracker.was_sent();
        let attempt = |session: &Session| {
            let session = session.clone();
            async move { session.request(method, params.clone(), tracker).await }
        };
        let is_refused = |_: &_, answer: &Result<_, Error>| {
            let is_refused = answer
                .as_ref()
                .is_err_and(|error| matches!(error, Error::Closed) || self.0.is_mendable(error));
            if is_refused && !was_sent_before {
                tracker.mark_unsent();
            }
            is_refused
        };
        let (session, answer) = with_renewal(|| self.0.session(), attempt, is_refused).await?;
        let answer = match answer {
            // A tool's schema says which arguments go in headers too, and listing learns it.
            Err(Error::Rpc { code, .. })
                if code == ErrorCode::HEADER_MISMATCH.0
                    && session.mirrors_arguments()
                    && method == CALL =>
            {
                Box::pin(self.definitions()).await?;
                session.request(method, params.clone(), tracker).await
            }
            answer => answer,
        };
        Ok((session, answer?))
    }
}

async fn within<T>(
    limit: Duration,
    tracker: &Tracker,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let answer = tokio::time::timeout(limit, work).await;
    answer.unwrap_or_else(|_| Err(Error::TimedOut { limit, sent: tracker.was_sent() }))
}
