//! MCP over HTTP, from the client's side.

mod answer;
mod events;
mod frames;
mod legacy_sse;
pub(crate) mod mirrors;
mod redirect;

use std::{
    fmt,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, Uri, header};
use meshling_carrier::{Body, CarrierError, Http, HttpService, Turn};
use meshling_runtime::time::timeout;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::{frames::Exchanges, mirrors::Mirrors, redirect::Outbound};
use crate::{
    Error, FramedTransport, MAX_MESSAGE,
    gate::without_stopped_answer,
    message::{CANCELLED, DISCOVER, INITIALIZE, INITIALIZED, Id, Message, PING, Received},
    transport::{Inbox, Outgoing, Sender},
};

pub(crate) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// Messages that wait for their reader. Each may be as large as the limit.
const BACKLOG: usize = 16;
const GOODBYE: Duration = Duration::from_secs(2);

/// A transport on which each message is one POST. rmcp can use it too.
///
/// A request is sent once: whatever may be repeated is marked
/// [`Harmless`](meshling_carrier::retry::Harmless), and repeating it is up to the service beneath.
pub struct HttpTransport {
    link: Arc<Link>,
    incoming: mpsc::Receiver<Result<Received, CarrierError>>,
}

pub(crate) struct Link {
    http: Http,
    /// It changes if the server says that it has moved.
    url: Mutex<Uri>,
    limit: AtomicUsize,
    session_id: Mutex<Option<HeaderValue>>,
    /// What `initialize` agreed on. A modern request names its own.
    version: OnceLock<HeaderValue>,
    mirrors: Mutex<Mirrors>,
    /// Whether to open the stream on which a server speaks unasked, and to try legacy SSE.
    opens_streams: AtomicBool,
    is_listening: AtomicBool,
    /// Where to post, if the server speaks legacy SSE.
    legacy_endpoint: OnceLock<Uri>,
    exchanges: Exchanges,
    inbox: OnceLock<Weak<dyn Inbox>>,
    /// For messages, while there is no inbox, and for the end of them.
    incoming: mpsc::Sender<Result<Received, CarrierError>>,
    /// Whether the server kept its last stream open after the answer.
    lingers: AtomicBool,
    /// Whether new calls had better open another session. Those in flight go on.
    is_outdated: AtomicBool,
    /// Set when the server no longer knows the session.
    forgotten: CancellationToken,
    closed: CancellationToken,
}

impl HttpTransport {
    /// The server at `url`, through `service`.
    pub fn new(service: impl HttpService, url: Uri) -> Self {
        let (sender, incoming) = mpsc::channel(BACKLOG);
        let link = Link {
            http: Http::new(service),
            url: url.into(),
            limit: MAX_MESSAGE.into(),
            session_id: Mutex::default(),
            version: OnceLock::new(),
            mirrors: Mutex::default(),
            opens_streams: AtomicBool::new(false),
            is_listening: AtomicBool::new(false),
            legacy_endpoint: OnceLock::new(),
            exchanges: Exchanges::default(),
            inbox: OnceLock::new(),
            incoming: sender,
            lingers: AtomicBool::new(false),
            is_outdated: AtomicBool::new(false),
            forgotten: CancellationToken::new(),
            closed: CancellationToken::new(),
        };
        Self { link: link.into(), incoming }
    }

    /// Sends and receives messages of up to `bytes`, instead of [`MAX_MESSAGE`].
    #[must_use]
    pub fn with_message_limit(self, bytes: usize) -> Self {
        self.link.limit.store(bytes, Ordering::Relaxed);
        self
    }

    /// Listens for what the server says unasked, as the official clients do, and falls back to
    /// legacy SSE.
    pub(crate) fn with_streams(self) -> Self {
        self.link.opens_streams.store(true, Ordering::Relaxed);
        self
    }

    pub(crate) fn link(&self) -> Arc<Link> {
        self.link.clone()
    }

    /// Sending a request lasts until its answer has been delivered.
    pub(crate) fn into_halves(self) -> FramedTransport {
        let sender = self.link.sender();
        let incoming = stream::unfold(self, async |mut transport| {
            Some((transport.incoming.recv().await?, transport))
        });
        FramedTransport::from_halves(sender, incoming.boxed())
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

impl Outgoing for Arc<Link> {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        has_left.store(true, Ordering::Release);
        match (self.legacy_endpoint.get(), message) {
            (Some(endpoint), _) => Box::pin(self.post_legacy(endpoint, message)),
            (None, Message::Request { id, method, .. }) if method == INITIALIZE => {
                Box::pin(self.initialize(id, message))
            }
            (None, Message::Request { id, .. }) => Box::pin(self.exchange(id, message)),
            (None, _) => Box::pin(self.notify(message)),
        }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.closed.cancel();
            if self.has_session() && !self.forgotten.is_cancelled() {
                timeout(GOODBYE, self.send_http(self.outbound(Method::DELETE))).await.ok();
            }
        })
    }

    fn is_spent(&self) -> bool {
        self.forgotten.is_cancelled() || self.is_outdated.load(Ordering::Relaxed)
    }
}

impl Link {
    /// Hands each message straight to `inbox`, from the task that has read it.
    pub(crate) fn deliver_to(&self, inbox: Weak<dyn Inbox>) {
        self.inbox.set(inbox).ok();
    }

    fn sender(self: &Arc<Self>) -> Sender {
        Sender::new(self.clone(), self.limit())
    }

    fn limit(&self) -> usize {
        self.limit.load(Ordering::Relaxed)
    }

    fn has_session(&self) -> bool {
        self.session_id.lock().is_some()
    }

    /// For whatever the server has sent.
    async fn deliver(&self, received: Received) {
        self.deliver_related(received, None).await;
    }

    /// For what the server has sent in its response to `request`.
    async fn deliver_related(&self, received: Received, request: Option<&Id>) {
        self.deliver_as_it_is(without_stopped_answer(received), request).await;
    }

    async fn deliver_as_it_is(&self, received: Received, request: Option<&Id>) {
        match self.inbox.get().map(Weak::upgrade) {
            Some(Some(inbox)) => inbox.deliver(received, request.and_then(Id::number)).await,
            Some(None) => {}
            None => drop(self.incoming.send(Ok(received)).await),
        }
    }

    async fn initialize(self: &Arc<Self>, id: &Id, message: &Message) -> Result<(), Error> {
        match self.exchange(id, message).await {
            Err(refusal @ Error::Status { status: 400 | 404 | 405, .. })
                if self.opens_streams.load(Ordering::Relaxed) =>
            {
                let endpoint = self.connect_legacy().await?.ok_or(refusal)?;
                self.post_legacy(endpoint, message).await
            }
            sent => sent,
        }
    }

    async fn exchange(self: &Arc<Self>, id: &Id, request: &Message) -> Result<(), Error> {
        let response = self.send_http(self.post(request)).await?;
        match self.read_answer(id, request, response).await {
            Ok(Some(answer)) => self.deliver(Ok(Message::response(id.clone(), answer))).await,
            Ok(None) => {}
            Err(error) => {
                if matches!(error, Error::Interrupted(_)) && Box::pin(self.cuts_a_ping()).await {
                    self.is_outdated.store(true, Ordering::Relaxed);
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// For a notification, or an answer to the server's own request.
    async fn notify(self: &Arc<Self>, message: &Message) -> Result<(), Error> {
        // With no session, hanging up is how a request is cancelled.
        if message.method() == Some(CANCELLED) && self.version.get().is_none() {
            return Ok(());
        }
        let acknowledged = answer::acknowledgement(self.send_http(self.post(message)).await?).await;
        if message.method() == Some(INITIALIZED) && self.opens_streams.load(Ordering::Relaxed) {
            self.clone().listen().await;
        }
        acknowledged
    }

    fn post(&self, message: &Message) -> Outbound {
        let mut post = self.outbound(Method::POST);
        post.headers.insert(header::CONTENT_TYPE, JSON);
        post.headers.extend(self.mirrors.lock().headers(message));
        post.body = message.to_frame().into();
        post.is_harmless = match message {
            Message::Request { method, .. } => {
                matches!(&**method, INITIALIZE | DISCOVER | PING) || method.ends_with("/list")
            }
            _ => true,
        };
        post
    }

    fn outbound(&self, method: Method) -> Outbound {
        let mut headers = HeaderMap::with_capacity(8);
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        headers.insert(header::ACCEPT, accepted);
        Turn::current().mark_trace(&mut headers);
        headers.extend(self.session_id.lock().clone().map(|id| (SESSION_ID, id)));
        headers.extend(self.version.get().map(|version| (PROTOCOL_VERSION, version.clone())));
        let url = self.url.lock().clone();
        Outbound { method, url, headers, body: Bytes::new(), is_harmless: false }
    }

    async fn send_http(&self, request: Outbound) -> Result<Response<Body>, Error> {
        let (response, moved_to) = redirect::follow(&self.http, request).await?;
        if let Some(url) = moved_to {
            *self.url.lock() = url;
        }
        Ok(response)
    }
}
