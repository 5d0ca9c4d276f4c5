mod builder;
mod connection;
mod handler;
mod listen;
mod liveness;
mod negotiation;
mod questions;
mod serial;
mod settings;
mod subscriptions;

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::Uri;
use meshling_carrier::{CarrierError, HttpService, Outcome, Turn};
use meshling_runtime::time::Instant;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, broadcast, watch};

pub use self::{
    builder::{START_LIMIT, SessionBuilder},
    serial::SerialPool,
};
use self::{connection::Connection, negotiation::Agreement, serial::Loan, settings::Settings};
pub(crate) use self::{handler::MAX_INPUT_REQUESTS, questions::Questions};
use crate::{
    About, Elicitor, Error, FramedTransport, HttpTransport, List, Object,
    client::KeptListing,
    endpoint::Tracker,
    handlers::ClientSide,
    message::{CALL, PING, SUBSCRIBE},
    revision::{self, META_LOG_LEVEL, TASKS_EXTENSION},
};

/// One conversation with an MCP server. Any number of calls share it, and it ends with its last
/// clone.
#[derive(Clone)]
pub struct Session(Arc<Shared>, Option<Arc<Loan>>);

struct Shared {
    connection: Connection,
    agreement: Agreement,
    /// Its calls in flight go on, and new ones find another session.
    is_retired: AtomicBool,
    /// Set if it has taken another's place. Within is when a caller was first told so.
    replacement: OnceLock<OnceLock<Instant>>,
    has_served: Arc<AtomicBool>,
    secrets: OnceLock<Vec<String>>,
    listing: KeptListing,
    /// `None` with a modern server.
    settings: Option<Arc<Settings>>,
    listening: OnceCell<()>,
}

impl Session {
    /// Prepares to open a session with other settings than the usual ones.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// Opens on a stream of frames, within 15 s.
    pub async fn over_frames(transport: FramedTransport) -> Result<Self, Error> {
        Self::builder().start_limit(Duration::from_secs(15)).over_frames(transport).await
    }

    /// Opens with `initialize`, over Streamable HTTP, within `limit`.
    pub async fn over_http(transport: HttpTransport, limit: Duration) -> Result<Self, Error> {
        Self::builder().start_limit(limit).over_http(transport).await
    }

    /// Opens with the server at `url`, as [`SessionBuilder::url`] does.
    pub async fn with_url(
        service: impl HttpService,
        url: Uri,
        elicitor: Option<Elicitor>,
    ) -> Result<Self, Error> {
        Self::builder().elicitor(elicitor).url(service, url).await
    }

    /// Keeps these out of its errors, should the server quote them.
    pub fn hide(&self, secrets: Vec<String>) {
        self.0.secrets.get_or_init(|| secrets);
    }

    /// Makes the next request fail with [`Error::SessionReplaced`], for a caller that relied on the
    /// state of an earlier session, and so too any that was begun before that one failed. Listings,
    /// pings and subscriptions, which a client also makes in the background, pass.
    pub fn mark_as_replacement(&self) {
        self.0.replacement.get_or_init(OnceLock::new);
    }

    /// Whether it can still take calls, as far as is known.
    pub fn is_open(&self) -> bool {
        let endpoint = &self.0.connection.endpoint;
        !self.0.is_retired.load(Ordering::Acquire)
            && !endpoint.sender.outgoing.is_spent()
            && !self.0.connection.liveness.is_frozen(endpoint)
            && endpoint.end_cause().is_none()
            && !self.0.connection.closing.is_cancelled()
    }

    /// Ends it for every clone, and waits until the server has been told.
    pub async fn close(&self) {
        self.0.connection.close().await;
    }

    fn new(connection: Connection, agreement: Agreement) -> Self {
        let shared = Shared {
            settings: (!agreement.is_modern)
                .then(|| Settings::follow(&connection, &agreement.about)),
            listening: OnceCell::new(),
            connection,
            agreement,
            is_retired: AtomicBool::new(false),
            replacement: OnceLock::new(),
            has_served: Arc::default(),
            secrets: OnceLock::new(),
            listing: KeptListing::default(),
        };
        Self(Arc::new(shared), None)
    }

    /// Sends a request once. Dropping the future cancels it at the server.
    pub(crate) async fn request(
        &self,
        method: &str,
        params: Object,
        tracker: &Arc<Tracker>,
    ) -> Result<Object, Error> {
        if let Some(told_at) = self.0.replacement.get()
            && !matches!(method, PING | SUBSCRIBE)
            && !method.ends_with("/list")
            && tracker.began_at <= *told_at.get_or_init(Instant::now)
        {
            return Err(Error::SessionReplaced);
        }
        match &self.1 {
            Some(loan) => Box::pin(loan.request(method, params, tracker)).await,
            None => self.exchange(method, params, tracker).await,
        }
    }

    async fn exchange(
        &self,
        method: &str,
        params: Object,
        tracker: &Arc<Tracker>,
    ) -> Result<Object, Error> {
        let Shared { connection, has_served, settings, .. } = &*self.0;
        if let Some(settings) = settings {
            settings.send_level().await;
        }
        let params = match self.is_modern() {
            true => self.for_modern_server(traced(params), tracker),
            false => self.for_older_server(method, traced(params), tracker),
        };
        tracker.watch_questions(&connection.handler.questions);
        let endpoint = &connection.endpoint;
        let watch = liveness::Watch::over(connection, tracker);
        let answer = endpoint.request(&endpoint.sender, method, params, tracker).await;
        watch.call_off();
        has_served.fetch_or(answer.is_ok(), Ordering::Relaxed);
        answer.and_then(|answer| Ok(answer?)).map_err(|error| self.failed(error))
    }

    /// Takes note of a request's failure, and returns it without secrets.
    pub(crate) fn failed(&self, error: Error) -> Error {
        if error.is_stopped() || matches!(error, Error::Closed) {
            self.0.is_retired.store(true, Ordering::Release);
        }
        error.redacted(self.0.secrets.get().map_or(&[], Vec::as_slice))
    }

    /// A modern request describes its client. One that is made for a modern client describes that one.
    fn for_modern_server(&self, mut params: Object, tracker: &Tracker) -> Object {
        let origin = tracker.origin.as_ref();
        let (mut capabilities, level) =
            match origin.and_then(|origin| Some((origin, origin.modern()?))) {
                Some((origin, modern)) => {
                    modern
                        .continuation
                        .members()
                        .for_each(|(name, value)| params.set(&name, value.clone()));
                    (modern.capabilities.clone(), origin.reply().and_then(|reply| reply.log_level))
                }
                None => (self.side().capabilities.clone(), self.side().level_for_modern_server()),
            };
        if tracker.wants_task() {
            let extensions = capabilities.object("extensions").unwrap_or_default();
            capabilities.set("extensions", extensions.with(TASKS_EXTENSION, Object::new()));
        }
        if let Some(level) = level {
            let meta = params.object("_meta").unwrap_or_default();
            params.set("_meta", meta.with(META_LOG_LEVEL, json!(level)));
        }
        revision::as_modern(params, &capabilities)
    }

    /// An older server makes a task of a call only if it is asked to.
    fn for_older_server(&self, method: &str, params: Object, tracker: &Tracker) -> Object {
        let asked = tracker.origin.as_ref().and_then(|origin| origin.0.task.clone());
        match asked.or_else(|| tracker.wants_task().then(|| Object::new().into())) {
            Some(task) if method == CALL && self.about().offers("tasks") => {
                params.with("task", task)
            }
            _ => params,
        }
    }

    pub(crate) fn is_modern(&self) -> bool {
        self.0.agreement.is_modern
    }

    /// The `elicitationId` of each web page on which the server says that the person has finished.
    pub(crate) fn finished_visits(&self) -> broadcast::Receiver<Value> {
        self.0.connection.handler.finished_visits.subscribe()
    }

    pub(crate) fn side(&self) -> &ClientSide {
        &self.0.connection.handler.side
    }

    /// Whether its requests repeat their arguments in headers.
    pub(crate) fn mirrors_arguments(&self) -> bool {
        self.0.agreement.is_modern && self.0.connection.is_http
    }

    pub(crate) fn about(&self) -> &About {
        &self.0.agreement.about
    }

    pub(crate) fn watch(&self, list: List) -> watch::Receiver<()> {
        match &self.1 {
            Some(loan) => loan.watch(list),
            None => self.0.connection.handler.watch(list),
        }
    }

    /// Whether it is on loan from a [`SerialPool`].
    pub(crate) fn is_lent(&self) -> bool {
        self.1.is_some()
    }

    /// From now on, a modern server announces its changes too.
    pub(crate) async fn listen_to_list_changes(&self) {
        if self.is_modern() && !self.is_lent() {
            let listen = || Box::pin(listen::to_list_changes(&self.0.connection, self.about()));
            self.0.listening.get_or_init(listen).await;
        }
    }

    pub(crate) fn listing(&self) -> &KeptListing {
        &self.0.listing
    }

    /// Set once the server has answered a request, other than the opening.
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "it is for child processes"))]
    pub(crate) fn has_served(&self) -> Arc<AtomicBool> {
        self.0.has_served.clone()
    }

    /// For a session that a new request needs. Requests that wait on a frozen server fail now.
    pub(crate) fn close_if_frozen(&self) {
        let Connection { endpoint, liveness, closing, .. } = &self.0.connection;
        if liveness.is_frozen(endpoint) {
            endpoint.end(CarrierError::new(Outcome::MayHaveRun, "the server had frozen"));
            closing.cancel();
        }
    }

    /// Whether anything but one handle holds it, such as a call in flight.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The answers to a result's `inputRequests`.
    pub(crate) async fn answer_all(&self, requests: &Object) -> Result<Object, Error> {
        self.0.connection.handler.answer_all(requests).await
    }
}

/// Adds the caller's trace.
fn traced(mut params: Object) -> Object {
    for (name, value) in Turn::current().trace_fields() {
        let meta = params.object("_meta").unwrap_or_default();
        params.set("_meta", meta.with(name, json!(value)));
    }
    params
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("is_open", &self.is_open()).finish()
    }
}
