mod call;
mod changes;
mod listing;
mod request;
mod task;
mod typed;
mod visit;

use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_carrier::{CallReport, retry::with_renewal};
use meshling_runtime::time::{Instant, timeout};
use rmcp::model::{ErrorCode, Tool};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::listing::KeptListing;
pub use self::{
    call::Call,
    request::Request,
    task::{Task, TaskStatus},
};
use crate::{
    About, Error, Handlers, Json, Object, Session, endpoint::Tracker, gate::only_name,
    message::CALL,
};

/// How much a [`Client`] allows a server.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// For a call: 30 minutes.
    pub call: Duration,
    /// For a page of a list: a minute.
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

    /// A session that was [opened with](crate::SessionBuilder::handlers) `handlers`, and is shared with
    /// no other. A carrier that keeps the default gives its usual session, whose questions do not reach them.
    fn session_for<'a>(&'a self, _handlers: &'a Handlers) -> BoxFuture<'a, Result<Session, Error>> {
        self.session()
    }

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

    /// Decides whether a request other than a tool call or a listing may be made, before it is sent.
    fn permit_method(&self, _method: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Hears how each tool call ended, and how long it took.
    fn observe(&self, _took: Duration, _failure: Option<&Error>) {}

    /// Names the service of a tool call that is starting, so that it is counted and logged. By default it is not.
    fn report(&self, call: CallReport) -> CallReport {
        call
    }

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

/// The tools, resources and prompts of one MCP server. Clones share their sessions.
#[derive(Clone, Debug)]
pub struct Client {
    carrier: Arc<dyn Carrier>,
    handlers: Handlers,
}

impl Client {
    /// A client on the sessions that `carrier` supplies.
    pub fn new(carrier: impl Carrier) -> Self {
        Self { carrier: Arc::new(carrier), handlers: Handlers::default() }
    }

    /// A client of the same server, whose questions and log messages go to `handlers`. It has a
    /// session of its own, and so a child server of its own.
    #[must_use]
    pub fn with_handlers(&self, handlers: Handlers) -> Self {
        Self { carrier: self.carrier.clone(), handlers }
    }

    /// The server's name, capabilities and instructions.
    pub async fn about(&self) -> Result<About, Error> {
        Ok(self.session().await?.about().clone())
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

    /// Prepares any request, such as `resources/read`, which is made when it is awaited.
    pub fn request(&self, method: &str, params: Object) -> Request {
        match tool_in(method, &params) {
            Ok(tool) => self.clone().prepare(method, Ok(params), tool),
            Err(error) => self.clone().prepare(method, Err(error), None),
        }
    }

    /// Sends any request once, and returns whatever result comes, even one that asks for input.
    /// `params` is an object, or null for none.
    pub async fn raw(&self, method: &str, params: Value) -> Result<Value, Error> {
        let params = Json::arguments(params)?.to_object().unwrap_or_default();
        self.permit(method, tool_in(method, &params)?.as_deref()).await?;
        let (_, result) = self.send_within(method, &params, self.carrier.limits().call).await?;
        Json::from(result).parse().map_err(|error| Error::BadAnswer(error.to_string()))
    }

    fn prepare(self, method: &str, params: Result<Object, Error>, tool: Option<String>) -> Request {
        let method = method.into();
        Request { client: self, method, params, tool, limit: None, on_progress: None, origin: None }
    }

    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        match self.handlers.side() {
            Some(_) => self.carrier.session_for(&self.handlers),
            None => self.carrier.session(),
        }
    }

    /// A client for the further steps of a request that has `session`. One that waited for a second
    /// loan while it kept the first could wait for good.
    fn staying_on(&self, session: &Session) -> Self {
        match session.is_lent() {
            true => Self { carrier: Arc::new(session.clone()), handlers: self.handlers.clone() },
            false => self.clone(),
        }
    }

    async fn permit(&self, method: &str, tool: Option<&str>) -> Result<(), Error> {
        match tool {
            Some(tool) => self.carrier.permit(self, tool).await,
            None if method.ends_with("/list") => Ok(()),
            None => self.carrier.permit_method(method),
        }
    }

    /// Boxed, because listing comes back through [`send`](Self::send).
    fn send_within<'a>(
        &'a self,
        method: &'a str,
        params: &'a Object,
        limit: Duration,
    ) -> BoxFuture<'a, Result<(Session, Object), Error>> {
        Box::pin(async move {
            let tracker = Tracker::new(limit, None);
            let sending = Box::pin(self.send(method, params, &tracker));
            let (session, answer) = self.within(Some(limit), &tracker, sending).await?;
            Ok((session, answer?))
        })
    }

    /// The outer error is for having no session.
    async fn send(
        &self,
        method: &str,
        params: &Object,
        tracker: &Arc<Tracker>,
    ) -> Result<(Session, Result<Object, Error>), Error> {
        let attempt = |session: Session| async move {
            tracker.connected_at.get_or_init(Instant::now);
            if method == CALL && !session.is_modern() && session.about().offers("tasks") {
                Box::pin(self.fit_task_to_tool(&session, params, tracker)).await;
            }
            session.request(method, params.clone(), tracker).await
        };
        let (session, answer) = self.on_live_session(tracker, attempt).await?;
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
        Ok((session, answer))
    }

    /// Makes `attempt` again only if the first session turned it away unread, and a new one may take it.
    async fn on_live_session<T, F: Future<Output = Result<T, Error>>>(
        &self,
        tracker: &Tracker,
        attempt: impl Fn(Session) -> F,
    ) -> Result<(Session, Result<T, Error>), Error> {
        let was_sent_before = tracker.was_sent();
        let is_refused = |_: &_, answer: &Result<_, Error>| {
            let is_refused = answer.as_ref().is_err_and(|error| {
                matches!(error, Error::Closed) || self.carrier.is_mendable(error)
            });
            if is_refused && !was_sent_before {
                tracker.mark_unsent();
            }
            is_refused
        };
        with_renewal(|| self.session(), |session| attempt(session.clone()), is_refused).await
    }

    /// An older server refuses some tools unless they are called as tasks, and others if they are.
    async fn fit_task_to_tool(&self, session: &Session, params: &Object, tracker: &Tracker) {
        if tracker.origin.as_ref().is_some_and(|origin| origin.0.task.is_some()) {
            return;
        }
        let name: String = params.read("name").unwrap_or_default();
        let tool = match session.listing().last_seen(&name) {
            Some(tool) => Some(tool),
            None => self.staying_on(session).definition(&name).await.ok().flatten(),
        };
        let support: Option<String> =
            tool.and_then(|tool| tool.json().to_object()?.object("execution")?.read("taskSupport"));
        match support.as_deref() {
            Some("optional") => {}
            support => tracker.set_wants_task(support == Some("required")),
        }
    }

    /// With no `limit`, the carrier's own applies, and it starts anew after each answer to the server's question.
    async fn within<T>(
        &self,
        limit: Option<Duration>,
        tracker: &Tracker,
        mut work: impl Future<Output = Result<T, Error>> + Unpin,
    ) -> Result<T, Error> {
        let waits_for_people = limit.is_none();
        let limit = limit.unwrap_or_else(|| self.carrier.limits().call);
        let mut rest = limit;
        loop {
            if let Ok(answer) = timeout(rest, &mut work).await {
                return answer;
            }
            let asked = tracker.last_asked().filter(|_| waits_for_people);
            rest = asked.map_or(Duration::ZERO, |asked| limit.saturating_sub(asked.elapsed()));
            if rest.is_zero() {
                break;
            }
        }
        // Only once it has been dropped is it certain whether the request left.
        drop(work);
        Err(Error::TimedOut { limit, sent: tracker.was_sent() })
    }
}

/// The tool that a request calls, if it is a call.
fn tool_in(method: &str, params: &Object) -> Result<Option<String>, Error> {
    let unclear = || Error::Arguments("tools/call must name exactly one tool".into());
    if method == CALL { only_name(params).map(Some).ok_or_else(unclear) } else { Ok(None) }
}
