//! An A2A agent, made of a card and a function.

mod binding;
mod cards;
mod fault;
mod job;
mod operations;
mod rest;
mod rpc;
mod settings;
mod tasks;

use std::{
    any::Any,
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response, StatusCode, request::Parts};
use meshling_carrier::{Http, HttpService, urls::base_url};

pub(crate) use self::tasks::Tasks;
use self::{
    cards::Cards,
    rest::Route,
    settings::{Push, Settings, StoreKind},
};
pub use self::{
    job::{Answer, Job, TaskTooLarge},
    settings::Limits,
};
use crate::{
    AgentCard, Body, BoxError, CARD_PATH, Dialect, Error, MemoryStore, SigningKey, TaskStore,
    card::OLD_CARD_PATH,
    http1::text_response,
    store::{Exclusive, SharedStore},
};

/// An A2A agent, as a [`tower::Service`]. It serves its card, and answers JSON-RPC at `/` in
/// A2A 1.0 and 0.3, and HTTP+JSON below `/` in 1.0.
///
/// Each message starts or continues a task, which runs on even if its caller goes away. Cancelling
/// a task drops its handler's future, and so does dropping the agent's last clone.
///
/// Clones share their tasks. Setting a store, a resume handler, push or limits makes an agent with
/// tasks of its own, so do that before you clone it.
#[derive(Clone)]
pub struct Agent {
    cards: Arc<Cards>,
    tasks: Arc<StopOnDrop>,
}

struct StopOnDrop(Arc<Tasks>);

/// In a request's extensions: who is asking, as verified by whatever stands before the agent. A
/// task is then visible only to the requester that started it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requester(pub String);

/// Making one.
impl Agent {
    /// An agent that gives each message to `handler`. If that fails or panics, so does the task:
    /// the cause is logged, and the caller is not told it.
    pub fn new<H, F, A>(card: AgentCard, handler: H) -> Self
    where
        H: FnOnce(Job) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<A, BoxError>> + Send + 'static,
        A: Into<Answer>,
    {
        let tasks = Tasks::new(Settings::new(settings::boxed(handler)));
        Self { cards: Cards::new(card).into(), tasks: StopOnDrop(tasks).into() }
    }

    /// Keeps tasks in `store`, which no other agent may use unless it is a [`MemoryStore`].
    #[must_use]
    pub fn with_store(self, store: impl TaskStore) -> Self {
        match (&store as &dyn Any).downcast_ref::<MemoryStore>() {
            Some(memory) => self.keeping_in(Arc::new(memory.clone()), StoreKind::Memory),
            None => self.keeping_in(Arc::new(Exclusive::new(store)), StoreKind::Exclusive),
        }
    }

    /// Keeps tasks in a store that outlives this process, and that other replicas of this agent
    /// may use too. Any of them can then read, stream, continue or cancel any task.
    #[must_use]
    pub fn with_shared_store(self, store: impl SharedStore) -> Self {
        self.keeping_in(Arc::new(store), StoreKind::Shared)
    }

    /// Has `handler` take up a task whose owner has died or closed. Without one, such a task fails.
    ///
    /// Its [`Job`] has the caller's last message, the [last checkpoint](Job::last_checkpoint) and
    /// every chunk that was stored, but no headers or extensions. It may be the usual handler.
    #[must_use]
    pub fn with_resume<H, F, A>(self, handler: H) -> Self
    where
        H: FnOnce(Job) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<A, BoxError>> + Send + 'static,
        A: Into<Answer>,
    {
        let handler = settings::boxed(handler);
        self.with_settings(|settings| settings.resume = Some(handler))
    }

    /// Sends push notifications, to webhooks at public addresses only.
    #[must_use]
    pub fn with_push(self) -> Self {
        self.with_settings(|settings| settings.push = Some(Push::public_only()))
    }

    /// Sends push notifications through `carrier`. Callers choose the URLs, so it must refuse any
    /// that they should not reach.
    #[must_use]
    pub fn with_push_through(self, carrier: impl HttpService) -> Self {
        let push = Push { carrier: Http::new(carrier), is_public_only: false };
        self.with_settings(|settings| settings.push = Some(push))
    }

    /// Changes its limits: `agent.with_limits(|limits| limits.running = 100)`.
    #[must_use]
    pub fn with_limits(self, change: impl FnOnce(&mut Limits)) -> Self {
        self.with_settings(|settings| {
            change(&mut settings.limits);
            settings.limits = settings.limits.clone().clamped();
        })
    }

    /// Where callers reach the agent, for its card. Without this, the card names plain HTTP and
    /// the host that its reader asked for. A carrier that rewrites cards needs neither.
    pub fn with_public_url(self, url: &str) -> Result<Self, Error> {
        let url = base_url(url).ok_or_else(|| Error::invalid_url(url))?;
        Ok(self.with_cards(|cards| cards.public_url = Some(url.into())))
    }

    /// Signs its cards with `key`. A signature covers the agent's address, so this also sets its
    /// [public URL](Self::with_public_url).
    pub fn with_signed_card(self, public_url: &str, key: SigningKey) -> Result<Self, Error> {
        let signer = Arc::new(move |card: &AgentCard| key.sign(card));
        Ok(self.with_public_url(public_url)?.with_cards(|cards| cards.signer = Some(signer)))
    }

    /// A fuller card, which only a request with a [`Requester`] is given.
    #[must_use]
    pub fn with_extended_card(self, card: AgentCard) -> Self {
        self.with_cards(|cards| cards.extended = Some(card))
    }

    /// Refuses a message with a part whose media type is not among the card's input modes.
    #[must_use]
    pub fn checking_media_types(self) -> Self {
        self.with_cards(|cards| cards.checks_media_types = true)
    }

    /// Speaks only A2A 1.0. Its card then never has 0.3's members, which a strict reader refuses.
    #[must_use]
    pub fn without_v0_3(self) -> Self {
        self.with_cards(|cards| cards.speaks_v0_3 = false)
    }

    fn keeping_in(self, store: Arc<dyn SharedStore>, kind: StoreKind) -> Self {
        self.with_settings(|settings| {
            settings.store = store;
            settings.store_kind = kind;
        })
    }

    fn with_settings(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.tasks().settings.clone();
        change(&mut settings);
        Self { tasks: StopOnDrop(Tasks::new(settings)).into(), ..self }
    }

    fn with_cards(mut self, change: impl FnOnce(&mut Cards)) -> Self {
        change(Arc::make_mut(&mut self.cards));
        self
    }
}

/// Running one.
impl Agent {
    /// Starts looking in the store for tasks to resume and notifications to send. An agent that is
    /// served as it is does so by itself. One behind a router would wait for its first request.
    pub fn start(&self) {
        self.tasks().start();
    }

    /// Whether it takes new tasks: it is not closing, and its store answers.
    pub fn is_ready(&self) -> bool {
        self.start();
        self.tasks().is_ready()
    }

    /// How many tasks are running in this process.
    pub fn running(&self) -> usize {
        self.tasks().running()
    }

    /// Refuses new tasks from now on, and waits for those that are running, for up to
    /// [`Limits::drain`]. Meanwhile tasks can still be read, followed and cancelled. Those that are
    /// late are left for another replica if there is a resume handler, and otherwise fail.
    ///
    /// Closing one of our own servers does this for the tasks that came through it.
    pub async fn drain(&self) {
        self.tasks().drain(None).await;
    }

    pub(crate) fn tasks(&self) -> &Arc<Tasks> {
        &self.tasks.0
    }

    async fn answer(self, request: Request<Body>) -> Response<Body> {
        let (request, body) = request.into_parts();
        self.tasks().served_by(request.extensions.get());
        let extensions = self.active_extensions(&request.headers).join(", ");
        let is_old = request.headers.contains_key(Dialect::V0_3.extensions_header());
        let mut response = match (request.uri.path(), &request.method) {
            ("/", &Method::POST) => rpc::answer(&self, request, body).await,
            (CARD_PATH | OLD_CARD_PATH, &Method::GET | &Method::HEAD) => {
                return self.cards.respond(&request.headers, &self.tasks().settings);
            }
            _ => match Route::of(&request) {
                Some(route) => Box::pin(rest::answer(&self, route, request, body)).await,
                None => {
                    let hint = format!("This A2A agent answers POST / and GET {CARD_PATH}");
                    return text_response(StatusCode::NOT_FOUND, &hint);
                }
            },
        };
        if !extensions.is_empty()
            && let Ok(extensions) = extensions.try_into()
        {
            let dialect = if is_old { Dialect::V0_3 } else { Dialect::V1 };
            response.headers_mut().insert(dialect.extensions_header(), extensions);
        }
        response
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
        answer_boxed(self.clone(), request.map(Body::new))
    }
}

/// Not generic, so that the agent is compiled once and not in each crate that serves one.
fn answer_boxed(
    agent: Agent,
    request: Request<Body>,
) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
    agent.answer(request).map(Ok).boxed()
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.cards.public.name()).finish_non_exhaustive()
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

fn requester(request: &Parts) -> Option<&str> {
    request.extensions.get().map(|Requester(name)| &**name)
}
