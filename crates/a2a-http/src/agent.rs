//! An A2A agent, made of a card and a function.

mod job;
mod rpc;
mod store;
mod tasks;

use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use meshling_carrier::urls::base_url;
use serde_json::json;

use self::tasks::{Handler, Tasks};
pub use self::{
    job::{Answer, Job, TaskTooLarge},
    store::{MemoryStore, StoredTask, TaskStore},
};
use crate::{
    AgentCard, Body, BoxError, CARD_PATH, Dialect, Error,
    card::JSON_RPC,
    http1::{json_response, text_response},
};

/// Where clients older than A2A 0.3 look.
const OLD_CARD_PATH: &str = "/.well-known/agent.json";

/// An A2A agent, as a [`tower::Service`]. It serves its card, and answers JSON-RPC at `/` in
/// A2A 1.0 and 0.3: send, stream, get, cancel and resubscribe.
///
/// Each message starts or continues a task, which runs on even if its caller goes away. Cancelling
/// a task drops its handler's future, and so does dropping the agent's last clone.
#[derive(Clone)]
pub struct Agent {
    card: Arc<AgentCard>,
    public_url: Option<Arc<str>>,
    tasks: Arc<Tasks>,
}

/// In a request's extensions: who is asking, as verified by whatever stands before the agent. A
/// task is then visible only to the requester that started it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requester(pub String);

impl Agent {
    /// An agent that gives each message to `handler`. If that fails or panics, so does the task:
    /// the cause is logged, and the caller is not told it.
    pub fn new<H, F, A>(card: AgentCard, handler: H) -> Self
    where
        H: FnOnce(Job) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<A, BoxError>> + Send + 'static,
        A: Into<Answer>,
    {
        let handler: Handler = Arc::new(move |job| {
            let handler = handler.clone();
            async move { handler(job).await.map(Into::into) }.boxed()
        });
        let tasks = Tasks::new(handler, Arc::new(MemoryStore::default()));
        Self { card: card.into(), public_url: None, tasks }
    }

    /// Keeps tasks in `store`, instead of a [`MemoryStore`].
    #[must_use]
    pub fn with_store(self, store: impl TaskStore) -> Self {
        Self { tasks: Tasks::new(self.tasks.handler(), Arc::new(store)), ..self }
    }

    /// Where callers reach the agent, for its card. Without this, the card names plain HTTP and
    /// the host that its reader asked for. A carrier that rewrites cards needs neither.
    pub fn with_public_url(self, url: &str) -> Result<Self, Error> {
        let url = base_url(url).ok_or_else(|| Error::invalid_url(url))?;
        Ok(Self { public_url: Some(url.as_str().into()), ..self })
    }

    async fn answer(self, request: Request<Body>) -> Response<Body> {
        match (request.uri().path(), request.method()) {
            ("/", &Method::POST) => rpc::answer(self.tasks, request).await,
            (CARD_PATH | OLD_CARD_PATH, &Method::GET | &Method::HEAD) => {
                self.card(request.headers())
            }
            _ => text_response(
                StatusCode::NOT_FOUND,
                &format!("This A2A agent answers POST / and GET {CARD_PATH}"),
            ),
        }
    }

    fn card(&self, headers: &HeaderMap) -> Response<Body> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let asked = format!("http://{}/", host.unwrap_or("localhost"));
        let url = self.public_url.as_deref().unwrap_or(&asked);
        let interfaces = [Dialect::V1, Dialect::V0_3]
            .map(|dialect| json!({"url": url, "protocolBinding": JSON_RPC, "protocolVersion": dialect.as_str()}));

        let mut card = json!(*self.card);
        card["supportedInterfaces"] = interfaces.into_iter().collect();
        card["url"] = url.into();
        card["preferredTransport"] = JSON_RPC.into();
        card["protocolVersion"] = "0.3.0".into();
        json_response(card.to_string())
    }
}

impl<B> tower::Service<Request<B>> for Agent
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.clone().answer(request.map(Body::new)).map(Ok).boxed()
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.card.name()).finish_non_exhaustive()
    }
}
