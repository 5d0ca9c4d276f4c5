mod discovery;
mod endpoint;
mod events;
mod group;
mod operation;
mod options;
mod polling;
mod response;
mod sending;
mod webhooks;

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use meshling_carrier::{
    CarrierError, Direct, Http, HttpService, Step, Turn, urls::without_secrets,
};
use meshling_runtime::time::{Instant, sleep, timeout};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use self::{
    endpoint::Endpoint,
    operation::Operation,
    polling::{Polling, Reporter},
    response::Answer,
};
pub use self::{events::Events, group::ClientGroup};
use crate::{
    AgentCard, Error, Event, Interface, MAX_MESSAGE, Message, PushConfig, Reply, Task, TaskPage,
    TaskQuery, deprecated, signature::Verifier,
};

const TIMEOUT: Duration = Duration::from_mins(10);
const RETRY_PAUSES: [Duration; 5] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1500),
    Duration::from_secs(3),
    Duration::from_secs(5),
];

type ChooseInterface = fn(&AgentCard) -> Option<Interface>;
type Locate = dyn Fn() -> BoxFuture<'static, Result<String, CarrierError>> + Send + Sync;

/// One A2A agent. The first call fetches its card and picks an interface, 1.0 before 0.3, and
/// clones share that choice.
///
/// A message is sent at most once. Dropping a call's future leaves its task running; use
/// [`cancel`](Self::cancel) to stop it.
#[derive(Clone)]
pub struct Client {
    carrier: Http,
    url: Arc<str>,
    locate: Option<Arc<Locate>>,
    endpoint: Arc<OnceCell<Endpoint>>,
    timeout: Duration,
    polling: Polling,
    choose_interface: Option<ChooseInterface>,
    is_blocking: bool,
    group: ClientGroup,
    headers: Arc<HeaderMap>,
    extensions: Arc<[String]>,
    webhook: Option<Arc<PushConfig>>,
    verifier: Option<Verifier>,
    size_limit: usize,
}

impl Client {
    /// The agent at `url`, which is its own or its card's, over ordinary HTTP.
    pub fn direct(url: &str) -> Result<Self, Error> {
        Ok(Self::new(Direct::default(), endpoint::http_url(url)?.as_str()))
    }

    /// The agent at `url`, through `carrier`. Unless the carrier's error is a `CarrierError` that
    /// says otherwise, a request that it fails counts as one that may have run.
    pub fn new(carrier: impl HttpService, url: &str) -> Self {
        Self {
            carrier: Http::new(carrier),
            url: url.into(),
            locate: None,
            endpoint: Arc::default(),
            timeout: TIMEOUT,
            polling: Polling {
                limit: TIMEOUT,
                interval: None,
                passes_questions: false,
                observer: None,
                chunk_observer: None,
                read_hold: deprecated::hold,
            },
            choose_interface: None,
            is_blocking: false,
            group: ClientGroup::default(),
            headers: Arc::default(),
            extensions: Arc::default(),
            webhook: None,
            verifier: None,
            size_limit: MAX_MESSAGE,
        }
    }

    /// Sends a message, and waits until the answer is whole: the task has ended, or needs
    /// something from the caller. It reads the agent's stream if there is one, and otherwise polls.
    pub async fn send(&self, message: impl Into<Message>) -> Result<Reply, Error> {
        self.sending(message.into()).await
    }

    /// Sends a message, and returns as soon as the agent has taken it on.
    pub async fn start(&self, message: impl Into<Message>) -> Result<Reply, Error> {
        Step::Delegation(&self.url).call(None, self.deliver(&message.into(), false)).await
    }

    /// Sends a message, and gives the answer piece by piece. From an agent that does not
    /// stream, the whole answer is the one piece.
    pub async fn stream(&self, message: impl Into<Message>) -> Result<Events, Error> {
        self.opening_stream(message.into()).await
    }

    /// Follows a task that has not ended: the task as it stands, and then each change until it
    /// ends or next needs the caller.
    pub async fn subscribe(&self, task_id: &str) -> Result<Events, Error> {
        Ok(Events::new(self.clone(), self.ask(Operation::Subscribe(task_id)).await?.into_results()))
    }

    /// One page of this caller's tasks. [`TaskQuery::after`] asks for the next.
    pub async fn list(&self, query: &TaskQuery) -> Result<TaskPage, Error> {
        self.ask_about(Operation::List(query)).await
    }

    /// A task as it stands.
    pub async fn get(&self, task_id: &str) -> Result<Task, Error> {
        self.ask_about(Operation::Get(task_id)).await
    }

    /// Asks the agent to stop a task.
    pub async fn cancel(&self, task_id: &str) -> Result<Task, Error> {
        self.ask_about(Operation::Cancel(task_id)).await
    }

    /// Waits until a task has ended, or needs something from the caller.
    pub async fn wait(&self, task_id: &str) -> Result<Task, Error> {
        Turn::current().scope(self.poll(task_id, None, Instant::now(), self.reporter())).await
    }

    /// The agent's card, as it was when this client first read it.
    pub async fn card(&self) -> Result<AgentCard, Error> {
        Ok(self.endpoint().await?.card().clone())
    }

    /// The fuller card that an agent may give to a caller that it knows.
    pub async fn extended_card(&self) -> Result<AgentCard, Error> {
        self.verified(self.ask_about(Operation::ExtendedCard).await?)
    }

    /// One of this agent's replies as text for a model. It is [`Reply::summary`], but if the agent
    /// streams, an artifact's text parts are its chunks, and run together.
    pub fn summary(&self, reply: &Reply) -> String {
        if self.streams() { reply.shown("") } else { reply.summary() }
    }

    /// Why a gateway in front of this agent is [holding](Self::with_holds) a task back, if it is.
    pub fn hold<'a>(&self, task: &'a Task) -> Option<&'a str> {
        (self.polling.read_hold)(task)
    }

    /// Whether the card has been read, and says that the agent streams.
    fn streams(&self) -> bool {
        !self.is_blocking && self.endpoint.get().is_some_and(|endpoint| endpoint.card().streams())
    }

    /// Not generic, and boxed, so that the future is compiled once.
    fn sending(&self, message: Message) -> BoxFuture<'_, Result<Reply, Error>> {
        let since = Instant::now();
        let exchange = async move {
            // A load balancer takes a moment to notice a replica that is closing.
            for pause in RETRY_PAUSES {
                match self.send_once(&message, since).await {
                    Err(error)
                        if error.is_agent_unavailable()
                            && since.elapsed() + pause < self.polling.limit =>
                    {
                        sleep(pause).await;
                    }
                    sent => return sent,
                }
            }
            self.send_once(&message, since).await
        };
        // Even outside any turn, a message and its polls share one correlation ID.
        Step::Delegation(&self.url).call(None, exchange.boxed()).boxed()
    }

    async fn send_once(&self, message: &Message, since: Instant) -> Result<Reply, Error> {
        if let Some(reply) = self.send_by_stream(message, since).await? {
            return Ok(reply);
        }
        // A new task's ID is worth having early, since a lost response then loses nothing. An
        // early answer about an old task could show the very question that this message answers.
        let blocking = self.is_blocking || message.task_id.is_some();
        match self.deliver(message, blocking).await? {
            Reply::Task(task) => self.finish(task, since, self.reporter()).await.map(Reply::Task),
            reply => Ok(reply),
        }
    }

    fn opening_stream(&self, message: Message) -> BoxFuture<'_, Result<Events, Error>> {
        Box::pin(async move {
            if self.is_blocking || !self.endpoint().await?.card().streams() {
                return Ok(Events::once(self.send(message).await?.into()));
            }
            match Step::Delegation(&self.url).call(None, self.ask(self.streaming(&message))).await?
            {
                Answer::Whole(result) => Ok(Events::once(match Event::from_result(result)? {
                    Event::Task(task) => {
                        Event::Task(self.finish(task, Instant::now(), self.reporter()).await?)
                    }
                    event => event,
                })),
                events => Ok(Events::new(self.clone(), events.into_results())),
            }
        })
    }

    async fn deliver(&self, message: &Message, blocking: bool) -> Result<Reply, Error> {
        let send = Operation::Send { message, webhook: self.webhook.as_deref(), blocking };
        match Event::from_result(self.ask(send).await?.whole()?)? {
            Event::Message(message) => Ok(Reply::Message(message)),
            Event::Task(task) => Ok(Reply::Task(task)),
            _ => Err(Error::bad_answer("it is neither a message nor a task")),
        }
    }

    async fn finish(
        &self,
        task: Task,
        since: Instant,
        mut reporter: Reporter<'_>,
    ) -> Result<Task, Error> {
        reporter.report(&task);
        if self.polling.is_over(&task) {
            Ok(task)
        } else {
            self.poll(&task.id.clone(), Some(task), since, reporter).await
        }
    }

    async fn ask_about<T: DeserializeOwned>(&self, operation: Operation<'_>) -> Result<T, Error> {
        serde_json::from_value(self.ask(operation).await?.whole()?).map_err(Error::bad_answer)
    }

    async fn endpoint(&self) -> Result<&Endpoint, Error> {
        match self.endpoint.get() {
            Some(endpoint) => Ok(endpoint),
            None => Box::pin(self.endpoint.get_or_try_init(|| self.discover())).await,
        }
    }

    async fn discover(&self) -> Result<Endpoint, Error> {
        let fetch = async {
            let url = match &self.locate {
                Some(locate) => endpoint::http_url(&locate().await?)?,
                None => endpoint::http_url(&self.url)?,
            };
            Ok((self.verified(self.fetch_card(&url).await?)?, url))
        };
        let (card, url) = self.bounded(fetch).await.map_err(|cause| Error::Card(cause.into()))?;
        Endpoint::choose(card, url, self.choose_interface)
    }

    fn verified(&self, card: AgentCard) -> Result<AgentCard, Error> {
        match &self.verifier {
            Some(verify) => verify(card),
            None => Ok(card),
        }
    }

    async fn bounded<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        timeout(self.timeout, work).await.unwrap_or(Err(Error::TimedOut(self.timeout)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &without_secrets(&self.url)).finish_non_exhaustive()
    }
}
