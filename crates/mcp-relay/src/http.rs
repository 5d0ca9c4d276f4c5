//! MCP's Streamable HTTP, from the client's side.

mod answer;
mod events;
mod frames;
mod mirrors;

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use meshling_carrier::{Body, Http, HttpService, retry::Harmless};
use parking_lot::Mutex;
use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, ClientNotification, ClientRequest, JsonRpcMessage, RequestId,
        ServerJsonRpcMessage,
    },
    transport::Transport,
};
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::answer::acknowledgement;
use self::mirrors::Mirrors;
use crate::{Error, framed::encode};

const INITIALIZE: &str = "initialize";
const DISCOVER: &str = "server/discover";

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const BACKLOG: usize = 256;
const GOODBYE: Duration = Duration::from_secs(2);

/// An rmcp transport on which each message is one POST. A request is sent once: whatever may be
/// repeated is marked [`Harmless`], and repeating it is up to the service beneath.
pub struct HttpTransport {
    link: Arc<Link>,
    incoming: mpsc::Receiver<ServerJsonRpcMessage>,
}

struct Link {
    http: Http,
    url: Uri,
    session_id: OnceLock<HeaderValue>,
    /// What `initialize` agreed on. Without it, each request names its own.
    version: OnceLock<HeaderValue>,
    mirrors: Mutex<Mirrors>,
    /// Whether to open the stream on which a server speaks unasked.
    listens: AtomicBool,
    incoming: mpsc::Sender<ServerJsonRpcMessage>,
    /// Each request whose answer is awaited, and the means to stop waiting.
    awaited: Mutex<HashMap<RequestId, CancellationToken>>,
    /// Whether the server kept its last stream open after the answer.
    lingers: AtomicBool,
    forgotten: CancellationToken,
    closed: CancellationToken,
}

impl HttpTransport {
    /// The server at `url`, through `service`.
    pub fn new(service: impl HttpService, url: Uri) -> Self {
        let (sender, incoming) = mpsc::channel(BACKLOG);
        let link = Link {
            http: Http::new(service),
            url,
            session_id: OnceLock::new(),
            version: OnceLock::new(),
            mirrors: Mutex::default(),
            listens: AtomicBool::new(false),
            incoming: sender,
            awaited: Mutex::default(),
            lingers: AtomicBool::new(false),
            forgotten: CancellationToken::new(),
            closed: CancellationToken::new(),
        };
        Self { link: link.into(), incoming }
    }

    pub(crate) fn set_listening(&self, listens: bool) {
        self.link.listens.store(listens, Ordering::Relaxed);
    }

    /// Set when the server no longer knows the session.
    pub(crate) fn forgotten(&self) -> CancellationToken {
        self.link.forgotten.clone()
    }
}

impl Transport<RoleClient> for HttpTransport {
    type Error = Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        self.link.post(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> Result<(), Error> {
        self.link.close().await
    }
}

impl Drop for HttpTransport {
    fn drop(&mut self) {
        self.link.closed.cancel();
    }
}

impl fmt::Debug for HttpTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpTransport").finish_non_exhaustive()
    }
}

/// What must be remembered of a request to read its answer.
struct Call {
    id: RequestId,
    method: String,
    /// Whether its result is passed on as it came.
    is_raw: bool,
}

impl Call {
    fn of(id: RequestId, request: &ClientRequest) -> Self {
        let is_raw =
            matches!(request, ClientRequest::CustomRequest(_) | ClientRequest::CallToolRequest(_));
        Self { id, method: request.method().into(), is_raw }
    }

    fn is_harmless(&self) -> bool {
        matches!(&*self.method, INITIALIZE | DISCOVER | "ping") || self.method.ends_with("/list")
    }
}

impl Link {
    /// A request's future lasts until its answer has been delivered.
    fn post(
        self: &Arc<Self>,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (link, stop) = (self.clone(), self.closed.child_token());
        let mut call = None;
        match &message {
            JsonRpcMessage::Request(request) => {
                link.awaited.lock().insert(request.id.clone(), stop.clone());
                call = Some(Call::of(request.id.clone(), &request.request));
            }
            JsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notice.notification
                    && let Some(id) = &cancelled.params.request_id
                    && let Some(waiting) = link.awaited.lock().get(id)
                {
                    waiting.cancel();
                }
            }
            _ => {}
        }
        async move {
            let sent = stop.run_until_cancelled(link.exchange(message, call.as_ref())).await;
            call.map(|call| link.awaited.lock().remove(&call.id));
            sent.unwrap_or(Ok(()))
        }
    }

    async fn close(&self) -> Result<(), Error> {
        self.closed.cancel();
        if self.session_id.get().is_some() && !self.forgotten.is_cancelled() {
            timeout(GOODBYE, self.http.send(self.request(Method::DELETE, Body::default())))
                .await
                .ok();
        }
        Ok(())
    }

    async fn exchange(
        self: &Arc<Self>,
        message: ClientJsonRpcMessage,
        call: Option<&Call>,
    ) -> Result<(), Error> {
        let (is_started, is_cancel) = match &message {
            JsonRpcMessage::Notification(notice) => (
                matches!(notice.notification, ClientNotification::InitializedNotification(_)),
                matches!(notice.notification, ClientNotification::CancelledNotification(_)),
            ),
            _ => (false, false),
        };
        // With no session, hanging up is how a request is cancelled.
        if is_cancel && self.version.get().is_none() {
            return Ok(());
        }
        let mirrored =
            self.version.get().is_none().then(|| self.mirrors.lock().headers(&json!(message)));
        let mut request = self.request(Method::POST, encode::<RoleClient>(message)?.into());
        request
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.headers_mut().extend(mirrored.unwrap_or_default());
        if call.is_none_or(Call::is_harmless) {
            request.extensions_mut().insert(Harmless);
        }
        let response = self.send(request).await?;
        match call {
            Some(call) => self.read_answer(call, response).await?,
            None => answer::acknowledgement(response).await?,
        }
        if is_started && self.listens.load(Ordering::Relaxed) {
            self.clone().listen().await;
        }
        Ok(())
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let had_session = request.headers().contains_key(SESSION_ID);
        let response = self.http.send(request).await?;
        if had_session && response.status() == StatusCode::NOT_FOUND {
            self.forgotten.cancel();
            return Err(Error::Closed);
        }
        Ok(response)
    }

    fn request(&self, method: Method, body: Body) -> Request<Body> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (method, self.url.clone());
        let headers = request.headers_mut();
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        meshling_carrier::Turn::current().mark_trace(headers);
        headers.extend(self.session_id.get().map(|id| (SESSION_ID, id.clone())));
        headers.extend(self.version.get().map(|version| (PROTOCOL_VERSION, version.clone())));
        request
    }
}
