//! An MCP server that passes on other servers' JSON unchanged, to clients of any revision from
//! 2024-11-05 to 2026-07-28. Implement [`Service`], or take a [`Proxy`], and give it to a [`Server`].

mod client;
mod conversation;
mod http;
mod listen;
mod peer;
mod proxy;
mod request;
mod rounds;
mod shape;
#[cfg(not(target_family = "wasm"))]
mod stdio;

use std::{fmt, future::ready, sync::Arc};

use futures::{future::BoxFuture, stream::BoxStream};
use tokio::sync::Semaphore;

use self::conversation::Conversation;
pub(crate) use self::peer::LazyPeer;
pub use self::{http::HttpServer, proxy::Proxy, request::Request};
pub use crate::message::RpcError;
use crate::{
    About, FramedTransport, Handlers, Json, List, MAX_MESSAGE, Object,
    message::{LISTEN, SUBSCRIBE},
};

/// How many clients may have a service of their own at once. Each may start every child server.
const MAX_OWN_SERVICES: usize = 32;

/// What a [`Server`] offers. The server itself deals with revisions, pings, log levels and rounds of input.
pub trait Service: Send + Sync + 'static {
    /// Makes a service for one client, who is asked and told things through `handlers`. It is dropped
    /// when that client goes. Clients that can be neither asked nor told share the original.
    fn for_client(&self, handlers: Handlers) -> Arc<dyn Service>;

    /// Answers any request that has no method here. The future is dropped if the client cancels, or
    /// goes away.
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>>;

    /// Its capabilities and instructions. By default it has tools.
    fn about(&self) -> BoxFuture<'_, Result<About, RpcError>> {
        Box::pin(ready(Ok(About::new(Object::new().with("tools", Object::new())))))
    }

    /// A tool's definition, against which the headers of a modern call are checked.
    fn tool<'a>(&'a self, _name: &'a str) -> BoxFuture<'a, Option<Json>> {
        Box::pin(ready(None))
    }

    /// Gives an item each time that a list has changed.
    fn changes(&self, _list: List) -> BoxFuture<'_, Result<BoxStream<'static, ()>, RpcError>> {
        Box::pin(ready(Err(RpcError::method_not_found(LISTEN))))
    }

    /// Gives the URI of each update of a resource, until the stream is dropped.
    fn subscribe<'a>(
        &'a self,
        _uri: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, String>, RpcError>> {
        Box::pin(ready(Err(RpcError::method_not_found(SUBSCRIBE))))
    }
}

/// Serves a [`Service`] on stdio, on frames or over HTTP.
#[derive(Clone)]
pub struct Server {
    service: Arc<dyn Service>,
    message_limit: usize,
    allows_sampling: bool,
    shares_with_silent_client: bool,
    own_services: Arc<Semaphore>,
}

impl Server {
    /// A server whose messages may be up to [`MAX_MESSAGE`].
    pub fn new(service: impl Service) -> Self {
        Self {
            service: Arc::new(service),
            message_limit: MAX_MESSAGE,
            allows_sampling: true,
            shares_with_silent_client: false,
            own_services: Semaphore::new(MAX_OWN_SERVICES).into(),
        }
    }

    /// Takes and sends messages of up to `bytes`.
    #[must_use]
    pub fn with_message_limit(self, bytes: usize) -> Self {
        Self { message_limit: bytes, ..self }
    }

    /// Whether the service may use a client's model, as it may by default. If not, it is told that
    /// the client has none.
    #[must_use]
    pub fn with_sampling(self, is_allowed: bool) -> Self {
        Self { allows_sampling: is_allowed, ..self }
    }

    /// Whether the client of a stream shares the service, unless it can answer questions or sets a log
    /// level. By default it gets [one of its own](Service::for_client).
    #[must_use]
    pub fn with_sharing(self, is_shared: bool) -> Self {
        Self { shares_with_silent_client: is_shared, ..self }
    }

    /// Answers one client, until it ends its stream.
    pub async fn serve(&self, transport: FramedTransport) {
        Conversation::hold(self.clone(), transport).await;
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
