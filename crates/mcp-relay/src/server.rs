//! An MCP server that passes on other servers' JSON unchanged, to clients of any revision from
//! 2024-11-05 to 2026-07-28. Implement [`Service`], and give it to a [`Server`].

mod conversation;
mod http;
mod peer;
mod shape;
mod stdio;

use std::{fmt, sync::Arc};

use futures::{future::BoxFuture, stream::BoxStream};
use meshling_carrier::Turn;

use self::conversation::Conversation;
pub use self::http::HttpServer;
pub(crate) use self::peer::LazyPeer;
pub use crate::message::RpcError;
use crate::{
    FramedTransport, Invocation, MAX_MESSAGE, Object, Progress, endpoint,
    message::{Message, PROGRESS},
    revision::META_PREFIX,
};

/// What a [`Server`] offers. The server itself answers the opening, pings and subscriptions.
pub trait Service: Send + Sync + 'static {
    /// Answers any other request. The future is dropped if the client cancels, or goes away.
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>>;

    /// Gives an item each time that its tools have changed, from the first poll on.
    fn tool_changes(&self) -> BoxStream<'static, ()>;
}

/// Serves a [`Service`] on stdio, on frames or over HTTP.
#[derive(Clone)]
pub struct Server {
    service: Arc<dyn Service>,
    message_limit: usize,
}

impl Server {
    /// A server whose messages may be up to [`MAX_MESSAGE`].
    pub fn new(service: impl Service) -> Self {
        Self { service: Arc::new(service), message_limit: MAX_MESSAGE }
    }

    /// Takes and sends messages of up to `bytes`.
    #[must_use]
    pub fn with_message_limit(self, bytes: usize) -> Self {
        Self { message_limit: bytes, ..self }
    }

    /// Answers on this process's stdin and stdout, until stdin ends. Requests in progress then have
    /// 5 s to finish.
    pub async fn serve_stdio(&self) {
        let mut stdio = stdio::Stdio::default();
        let (input, output) = stdio.streams();
        self.serve(FramedTransport::on_lines(input, output, self.message_limit)).await;
    }

    /// Answers one client, until it ends its stream.
    pub async fn serve(&self, transport: FramedTransport) {
        Conversation::hold(self.service.clone(), transport).await;
    }

    /// Answers Streamable HTTP.
    pub fn into_http(self) -> HttpServer {
        HttpServer::new(self)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("message_limit", &self.message_limit).finish_non_exhaustive()
    }
}

/// A client's request.
pub struct Request {
    inbound: endpoint::Request,
    peer: LazyPeer,
}

impl Request {
    /// Such as `tools/call`.
    pub fn method(&self) -> &str {
        &self.inbound.method
    }

    /// Its parameters, as the client wrote them.
    pub fn params(&self) -> &Object {
        &self.inbound.params
    }

    /// The parameters that mean the same to another server. The rest is about this conversation:
    /// the revision, the progress token, the trace, and the state of a task or of a round of input.
    pub fn portable_params(&self) -> Object {
        let mut params = self.params().clone();
        params.retain(|name, _| !matches!(name, "task" | "inputResponses" | "requestState"));
        let mut meta = params.remove("_meta").and_then(|meta| meta.to_object()).unwrap_or_default();
        meta.retain(|name, _| {
            !name.starts_with(META_PREFIX)
                && !matches!(name, "progressToken" | "traceparent" | "tracestate")
        });
        if meta.is_empty() { params } else { params.with("_meta", meta) }
    }

    /// The most bytes that the answer may have.
    pub fn message_limit(&self) -> usize {
        self.inbound.route.limit
    }

    /// Runs `work` in the request's trace. Its progress goes out in order and before this returns.
    pub async fn invoke<F: Future>(&self, work: impl FnOnce(Invocation) -> F) -> F::Output {
        let endpoint::Request { params, route, head, .. } = &self.inbound;
        let meta = params.object("_meta").unwrap_or_default();
        let mut invocation = Invocation::default().with(self.peer.clone());
        if let Some(head) = head {
            invocation = invocation.with(::http::request::Parts::clone(head));
        }
        let notify = meta.get("progressToken").filter(|token| !token.is_null()).map(|token| {
            move |progress: Progress| {
                let notice = Message::notification(PROGRESS, progress.to_params(token.clone()));
                async move { drop(route.send(&notice).await) }
            }
        });
        self.turn(&meta).scope(invocation.run(work, notify)).await
    }

    /// A trace in the request's `_meta` comes before one in its headers.
    fn turn(&self, meta: &Object) -> Turn {
        let none = ::http::HeaderMap::new();
        let headers = self.inbound.head.as_ref().map_or(&none, |head| &head.headers);
        let parent = meta.read::<String>("traceparent");
        let state = meta.read::<String>("tracestate");
        let field =
            |name: &str| if name == "traceparent" { parent.as_deref() } else { state.as_deref() };
        Turn::inbound(headers).with_trace(field)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method()).finish_non_exhaustive()
    }
}
