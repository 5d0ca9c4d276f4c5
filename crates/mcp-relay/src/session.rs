use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use http::Uri;
use meshling_carrier::{CarrierError, Http, HttpService, Outcome};
use rmcp::{
    RoleClient, ServiceError,
    model::{
        CancelledNotificationParam, ClientRequest, GetExtensions, GetMeta, InputResponses,
        ProtocolVersion, RequestId, ServerResult,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, PeerRequestOptions, RunningService,
        serve_client_with_lifecycle,
    },
};
use serde_json::Value;
use tokio::{process::Command, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Elicitor, Error, FramedTransport, HttpTransport,
    elicitation::Handler,
    framed::Fault,
    legacy_sse, stdio,
    tracking::{Tracked, Tracker},
    transport::ClientTransport,
};

const CLOSED_EARLY: &str = "the server closed the stream; it may not have this service";
const FRAMED_START: Duration = Duration::from_secs(15);

/// A child process may first have to be downloaded.
const DIRECT_START: Duration = Duration::from_mins(1);

/// One initialized MCP conversation. Any number of calls share it, and it ends with its last clone.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    service: RunningService<RoleClient, Handler>,
    ended: CancellationToken,
    closed: CancellationToken,
    fault: Fault,
    is_http: bool,
    secrets: OnceLock<Vec<String>>,
    tools_changed: watch::Receiver<()>,
}

struct Opening {
    lifecycle: ClientLifecycleMode,
    elicitor: Option<Elicitor>,
    limit: Duration,
    is_http: bool,
}

impl Opening {
    fn initialize(limit: Duration) -> Self {
        Self { lifecycle: ClientLifecycleMode::Initialize, elicitor: None, limit, is_http: false }
    }

    fn newest(elicitor: Option<Elicitor>) -> Self {
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        Self { lifecycle, elicitor, limit: DIRECT_START, is_http: false }
    }
}

impl Session {
    /// Opens with `initialize`, on a stream of frames.
    pub async fn over_frames(transport: FramedTransport) -> Result<Self, Error> {
        Self::over_frames_within(transport, FRAMED_START).await
    }

    pub(crate) async fn over_frames_within(
        transport: FramedTransport,
        limit: Duration,
    ) -> Result<Self, Error> {
        Self::start_framed(transport, CancellationToken::new(), Opening::initialize(limit)).await
    }

    /// Opens with `initialize`, over Streamable HTTP, within `limit`.
    pub async fn over_http(transport: HttpTransport, limit: Duration) -> Result<Self, Error> {
        Self::start_http(transport, Opening::initialize(limit)).await
    }

    /// Opens with a server of any age: it tries MCP 2026-07-28, then `initialize`, and then the
    /// SSE transport that came before Streamable HTTP.
    pub async fn with_url(
        service: impl HttpService,
        url: Uri,
        elicitor: Option<Elicitor>,
    ) -> Result<Self, Error> {
        let transport = HttpTransport::new(service.clone(), url.clone());
        transport.set_listening(elicitor.is_some());
        let opening = Opening { is_http: true, ..Opening::newest(elicitor.clone()) };
        match Self::start_http(transport, opening).await {
            Err(refusal @ Error::Status { status: 400 | 404 | 405, .. }) => {
                let ended = CancellationToken::new();
                let transport = legacy_sse::connect(Http::new(service), url, ended.clone())
                    .await?
                    .ok_or(refusal)?;
                let opening = Opening { elicitor, ..Opening::initialize(DIRECT_START) };
                Self::start_framed(transport, ended, opening).await
            }
            opened => opened,
        }
    }

    /// Starts a server as a child process, which ends with the session. What it writes to stderr
    /// is logged at the debug level, without any of `secrets`.
    pub async fn with_child(
        command: Command,
        secrets: Vec<String>,
        elicitor: Option<Elicitor>,
    ) -> Result<Self, Error> {
        let transport = stdio::spawn(command, Some(secrets))?;
        let started =
            Self::start_framed(transport, CancellationToken::new(), Opening::newest(elicitor))
                .await;
        started.map_err(|error| match error {
            Error::Initialize(reason) => {
                let reason = if reason == CLOSED_EARLY { "its process ended" } else { &reason };
                Error::Initialize(format!(
                    "{reason}; its stderr is in the debug log (RUST_LOG=meshling=debug)"
                ))
            }
            other => other,
        })
    }

    /// Keeps these out of its errors, should the server quote them.
    pub fn hide(&self, secrets: Vec<String>) {
        self.0.secrets.get_or_init(|| secrets);
    }

    /// Whether its requests repeat their arguments in headers.
    pub(crate) fn mirrors_arguments(&self) -> bool {
        self.0.is_http
            && self
                .0
                .service
                .peer_info()
                .is_some_and(|server| !server.protocol_version.has_initialize())
    }

    pub(crate) fn watch_tools(&self) -> watch::Receiver<()> {
        let mut changes = self.0.tools_changed.clone();
        changes.mark_unchanged();
        changes
    }

    /// Whether anything but one handle holds it, such as a call in flight.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) async fn answer_all(
        &self,
        requests: &Value,
    ) -> Result<Option<InputResponses>, Error> {
        self.0.service.service().answer_all(requests).await
    }

    /// Whether it can still take calls, as far as is known.
    pub fn is_open(&self) -> bool {
        !self.0.ended.is_cancelled() && !self.0.service.is_transport_closed()
    }

    /// Ends it for every clone, and waits until the server has been told.
    pub async fn close(&self) {
        self.0.service.cancellation_token().cancel();
        self.0.closed.cancelled().await;
    }

    fn start_framed(
        transport: FramedTransport,
        ended: CancellationToken,
        opening: Opening,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        let fault = transport.fault.clone();
        Box::pin(Self::start(ClientTransport::Framed(transport), ended, fault, opening))
    }

    fn start_http(
        transport: HttpTransport,
        opening: Opening,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        let ended = transport.forgotten();
        Box::pin(Self::start(ClientTransport::Http(transport), ended, Fault::default(), opening))
    }

    async fn start(
        transport: ClientTransport,
        ended: CancellationToken,
        fault: Fault,
        opening: Opening,
    ) -> Result<Self, Error> {
        let (closed, Opening { lifecycle, elicitor, limit, is_http }) =
            (CancellationToken::new(), opening);
        let transport = Tracked::new(transport, ended.clone(), closed.clone());
        let tools_changed = transport.tools_changed.subscribe();
        let starting = serve_client_with_lifecycle(Handler(elicitor), transport, lifecycle);
        let starting = async {
            starting.await.map_err(|error| match error {
                ClientInitializeError::LegacyFallbackFailed { fallback, .. } => *fallback,
                error => error,
            })
        };
        let reason = match tokio::time::timeout(limit, starting).await {
            Ok(Ok(service)) => {
                return Ok(Self(Arc::new(Shared {
                    service,
                    ended,
                    closed,
                    fault,
                    is_http,
                    secrets: OnceLock::new(),
                    tools_changed,
                })));
            }
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                match error.error.downcast::<Error>() {
                    Ok(error) if !error.may_have_run() => return Err(*error),
                    Ok(error) => error.to_string(),
                    Err(error) => error.to_string(),
                }
            }
            Ok(Err(error)) => match fault.get() {
                Some(fault) => fault.to_string(),
                None if ended.is_cancelled() => CLOSED_EARLY.into(),
                None => error.to_string(),
            },
            Err(_) => format!("no answer within {limit:?}"),
        };
        Err(Error::Initialize(reason))
    }

    /// Dropping the future cancels the request at the server.
    pub(crate) async fn request(
        &self,
        mut request: ClientRequest,
        tracker: &Arc<Tracker>,
    ) -> Result<ServerResult, Error> {
        request.extensions_mut().insert(tracker.clone());
        for (name, value) in tracker.turn.trace_fields() {
            request.get_meta_mut().insert(name.into(), value.into());
        }
        tracker.queue();
        let queued =
            self.0.service.send_request_with_option(request, PeerRequestOptions::default()).await;
        let handle = queued.map_err(|error| self.explain(error, tracker))?;
        let mut unanswered = CancelOnDrop { session: self, request: Some(handle.id.clone()) };
        let answer = handle.await_response().await;
        unanswered.request = None;
        answer.map_err(|error| {
            let error = self.explain(error, tracker);
            // Its calls in flight go on, and new ones find another session.
            if error.is_stopped() {
                self.0.ended.cancel();
            }
            error.redacted(self.0.secrets.get().map_or(&[], Vec::as_slice))
        })
    }

    fn explain(&self, error: ServiceError, tracker: &Tracker) -> Error {
        let ended = || {
            let fault = self.0.fault.get().cloned();
            Error::Interrupted(fault.unwrap_or_else(|| {
                CarrierError::new(Outcome::MayHaveRun, "the stream ended before its answer")
            }))
        };
        match error {
            ServiceError::McpError(error) => {
                Error::Rpc { code: error.code.0, message: error.message.into(), data: error.data }
            }
            ServiceError::TransportClosed if !tracker.was_sent() => Error::Closed,
            ServiceError::TransportClosed => ended(),
            ServiceError::TransportSend(error) => {
                error.error.downcast().map_or_else(|_| ended(), |error| *error)
            }
            other => Error::BadAnswer(other.to_string()),
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("is_open", &self.is_open()).finish()
    }
}

struct CancelOnDrop<'a> {
    session: &'a Session,
    request: Option<RequestId>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) =
            (self.request.take(), tokio::runtime::Handle::try_current())
        {
            let session = self.session.clone();
            let notice = CancelledNotificationParam::new(
                Some(request),
                Some("the caller stopped waiting".into()),
            );
            runtime.spawn(async move { session.0.service.notify_cancelled(notice).await });
        }
    }
}
