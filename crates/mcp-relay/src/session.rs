use std::{fmt, sync::Arc, time::Duration};

use meshling_carrier::{CarrierError, Outcome};
use rmcp::{
    RoleClient, ServiceError, ServiceExt,
    model::{
        CancelledNotificationParam, ClientCapabilities, ClientConfig, ClientRequest, GetExtensions,
        Implementation, ProtocolVersion, RequestId, ServerResult,
    },
    service::{ClientInitializeError, PeerRequestOptions, RunningService},
    transport::Transport,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, FramedTransport, HttpTransport,
    framed::Fault,
    tracking::{Tracked, Tracker},
};

const FRAMED_START: Duration = Duration::from_secs(15);

/// One initialized MCP conversation. Any number of calls share it, and it ends with its last clone.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    service: RunningService<RoleClient, ClientConfig>,
    ended: CancellationToken,
    closed: CancellationToken,
    fault: Fault,
}

impl Session {
    /// Opens with `initialize`, which every server behind a mesh understands.
    pub async fn over_frames(transport: FramedTransport) -> Result<Self, Error> {
        let fault = transport.fault.clone();
        Self::start(transport, CancellationToken::new(), fault, FRAMED_START).await
    }

    /// Opens with `initialize`, over Streamable HTTP, within `limit`.
    pub async fn over_http(transport: HttpTransport, limit: Duration) -> Result<Self, Error> {
        let ended = transport.forgotten();
        Self::start(transport, ended, Fault::default(), limit).await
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

    async fn start(
        transport: impl Transport<RoleClient> + 'static,
        ended: CancellationToken,
        fault: Fault,
        limit: Duration,
    ) -> Result<Self, Error> {
        let name = Implementation::new("meshling", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), name)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let closed = CancellationToken::new();
        let starting = config.serve(Tracked::new(transport, ended.clone(), closed.clone()));
        let reason = match tokio::time::timeout(limit, starting).await {
            Ok(Ok(service)) => return Ok(Self(Arc::new(Shared { service, ended, closed, fault }))),
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                match error.error.downcast::<Error>() {
                    Ok(error) if !error.may_have_run() => return Err(*error),
                    Ok(error) => error.to_string(),
                    Err(error) => error.to_string(),
                }
            }
            Ok(Err(error)) => match fault.get() {
                Some(fault) => fault.to_string(),
                None if ended.is_cancelled() => {
                    "the server closed the stream; it may not have this service".into()
                }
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
        let queued =
            self.0.service.send_request_with_option(request, PeerRequestOptions::default()).await;
        let handle = queued.map_err(|error| self.explain(error, tracker))?;
        let mut unanswered = CancelOnDrop { session: self, request: Some(handle.id.clone()) };
        let answer = handle.await_response().await;
        unanswered.request = None;
        answer.map_err(|error| self.explain(error, tracker))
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
