mod builder;
mod connection;
mod handler;
mod liveness;
mod negotiation;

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
use serde_json::json;
use tokio::{process::Command, sync::watch};

pub use self::builder::{START_LIMIT, SessionBuilder};
use self::{connection::Connection, negotiation::Agreement};
use crate::{
    Elicitor, Error, FramedTransport, HttpTransport, Object, client::KeptListing,
    endpoint::Tracker, revision,
};

/// One conversation with an MCP server. Any number of calls share it, and it ends with its last
/// clone.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    connection: Connection,
    agreement: Agreement,
    /// Its calls in flight go on, and new ones find another session.
    is_retired: AtomicBool,
    has_served: Arc<AtomicBool>,
    secrets: OnceLock<Vec<String>>,
    listing: KeptListing,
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

    /// Starts a server as a child process, as [`SessionBuilder::child`] does.
    pub async fn with_child(
        command: Command,
        secrets: Vec<String>,
        elicitor: Option<Elicitor>,
    ) -> Result<Self, Error> {
        Self::builder().elicitor(elicitor).child(command, secrets).await
    }

    /// Keeps these out of its errors, should the server quote them.
    pub fn hide(&self, secrets: Vec<String>) {
        self.0.secrets.get_or_init(|| secrets);
    }

    /// Whether it can still take calls, as far as is known.
    pub fn is_open(&self) -> bool {
        let endpoint = &self.0.connection.endpoint;
        !self.0.is_retired.load(Ordering::Acquire)
            && !endpoint.sender.outgoing.is_spent()
            && !self.0.connection.liveness.is_frozen(endpoint)
            && endpoint.end_cause().is_none()
    }

    /// Ends it for every clone, and waits until the server has been told.
    pub async fn close(&self) {
        self.0.connection.close().await;
    }

    fn new(connection: Connection, agreement: Agreement) -> Self {
        Self(Arc::new(Shared {
            connection,
            agreement,
            is_retired: AtomicBool::new(false),
            has_served: Arc::default(),
            secrets: OnceLock::new(),
            listing: KeptListing::default(),
        }))
    }

    /// Sends a request once. Dropping the future cancels it at the server.
    pub(crate) async fn request(
        &self,
        method: &str,
        params: Object,
        tracker: &Arc<Tracker>,
    ) -> Result<Object, Error> {
        let Shared { connection, is_retired, has_served, secrets, .. } = &*self.0;
        let endpoint = &connection.endpoint;
        let watch = liveness::Watch::over(connection, tracker);
        let answer =
            endpoint.request(&endpoint.sender, method, self.described(params), tracker).await;
        watch.call_off();
        has_served.fetch_or(answer.is_ok(), Ordering::Relaxed);
        answer.and_then(|answer| Ok(answer?)).map_err(|error| {
            if error.is_stopped() || matches!(error, Error::Closed) {
                is_retired.store(true, Ordering::Release);
            }
            error.redacted(secrets.get().map_or(&[], Vec::as_slice))
        })
    }

    /// Adds the caller's trace, and what a modern request says of its client.
    fn described(&self, mut params: Object) -> Object {
        for (name, value) in Turn::current().trace_fields() {
            let meta = params.object("_meta").unwrap_or_default();
            params.set("_meta", meta.with(name, json!(value)));
        }
        match self.0.agreement.is_modern {
            true => revision::as_modern(params, &self.0.connection.handler.capabilities()),
            false => params,
        }
    }

    /// Whether its requests repeat their arguments in headers.
    pub(crate) fn mirrors_arguments(&self) -> bool {
        self.0.agreement.is_modern && self.0.connection.is_http
    }

    /// Whether the server has declared this capability.
    pub(crate) fn offers(&self, capability: &str) -> bool {
        self.0.agreement.capabilities.get(capability).is_some()
    }

    pub(crate) fn watch_tools(&self) -> watch::Receiver<()> {
        self.0.connection.handler.watch_tools()
    }

    pub(crate) fn listing(&self) -> &KeptListing {
        &self.0.listing
    }

    /// Set once the server has answered a request, other than the opening.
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

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("is_open", &self.is_open()).finish()
    }
}
