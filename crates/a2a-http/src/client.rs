mod endpoint;
mod events;

use std::{fmt, sync::Arc, time::Duration};

use http::{Request, Response};
use meshling_outcome::{CarrierError, Outcome};
use tokio::sync::OnceCell;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use self::endpoint::{Answer, Endpoint};
pub use self::events::Events;
use crate::{
    AgentCard, Body, BoxError, Direct, Error, Event, Message, Reply, Task,
    dialect::Operation,
    direct::{http_url, without_secrets},
};

const TIMEOUT: Duration = Duration::from_mins(10);
const FIRST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// Asking after a task changes nothing, so a poll that fails is simply tried again.
const MAX_FAILED_POLLS: u32 = 5;

type Carrier = BoxCloneSyncService<Request<Body>, Response<Body>, CarrierError>;

/// One A2A agent. The first call fetches its card and picks an interface, 1.0 before 0.3, and
/// clones share that choice.
///
/// A message is sent at most once. Dropping a call's future leaves its task running; use
/// [`cancel`](Self::cancel) to stop it.
#[derive(Clone)]
pub struct Client {
    carrier: Carrier,
    url: Arc<str>,
    endpoint: Arc<OnceCell<Endpoint>>,
    timeout: Duration,
}

impl Client {
    /// The agent at `url`, which is its own or its card's, over ordinary HTTP.
    pub fn direct(url: &str) -> Result<Self, Error> {
        Ok(Self::new(Direct::default(), http_url(url)?.as_str()))
    }

    /// The agent at `url`, through `carrier`. Unless the carrier's error is a [`CarrierError`]
    /// that says otherwise, a request that it fails counts as one that may have run.
    pub fn new<S>(carrier: S, url: &str) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let carrier = carrier.map_err(|error: S::Error| match error.into().downcast() {
            Ok(known) => *known,
            Err(other) => CarrierError::new(Outcome::MayHaveRun, other),
        });
        Self {
            carrier: BoxCloneSyncService::new(carrier),
            url: url.into(),
            endpoint: Arc::default(),
            timeout: TIMEOUT,
        }
    }

    /// Bounds each request, each wait for a task, and each silence in a stream. The default is
    /// 10 minutes.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a message, and waits until the answer is whole: the task has ended, or needs
    /// something from the caller.
    pub async fn send(&self, message: impl Into<Message>) -> Result<Reply, Error> {
        let message = message.into();
        // A new task's ID is worth having early, since a lost response then loses nothing. An
        // early answer about an old task could show the very question that this message answers.
        match self.deliver(&message, message.task_id.is_some()).await? {
            Reply::Task(task) if !task.status.state.is_settled() => {
                self.poll(&task.id, FIRST_POLL).await.map(Reply::Task)
            }
            reply => Ok(reply),
        }
    }

    /// Sends a message, and returns as soon as the agent has taken it on.
    pub async fn start(&self, message: impl Into<Message>) -> Result<Reply, Error> {
        self.deliver(&message.into(), false).await
    }

    /// Sends a message, and gives the answer piece by piece. From an agent that does not stream,
    /// the whole answer is the one piece.
    pub async fn stream(&self, message: impl Into<Message>) -> Result<Events, Error> {
        let message = message.into();
        if !self.endpoint().await?.card().streams() {
            return Ok(Events::once(self.send(message).await?.into()));
        }
        match self.ask(Operation::Stream(&message)).await? {
            Answer::Events(results) => Ok(Events::new(results, self.timeout)),
            Answer::Whole(result) => Ok(Events::once(match Event::from_result(result)? {
                Event::Task(task) if !task.status.state.is_settled() => {
                    Event::Task(self.wait(&task.id).await?)
                }
                event => event,
            })),
        }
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
        self.poll(task_id, Duration::ZERO).await
    }

    /// The agent's card, as it was when this client first read it.
    pub async fn card(&self) -> Result<AgentCard, Error> {
        Ok(self.endpoint().await?.card().clone())
    }

    async fn deliver(&self, message: &Message, blocking: bool) -> Result<Reply, Error> {
        match Event::from_result(self.ask(Operation::Send { message, blocking }).await?.whole()?)? {
            Event::Message(message) => Ok(Reply::Message(message)),
            Event::Task(task) => Ok(Reply::Task(task)),
            _ => Err(Error::bad_answer("it is neither a message nor a task")),
        }
    }

    async fn poll(&self, task_id: &str, mut pause: Duration) -> Result<Task, Error> {
        let polling = async {
            let mut failures = 0;
            loop {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).clamp(FIRST_POLL, SLOWEST_POLL);
                match self.get(task_id).await {
                    Ok(task) if task.status.state.is_settled() => return Ok(task),
                    Ok(_) => failures = 0,
                    Err(
                        Error::Carrier(_)
                        | Error::Body(_)
                        | Error::Status { status: 429 | 500.., .. },
                    ) if failures < MAX_FAILED_POLLS => {
                        failures += 1;
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        self.bounded(polling)
            .await
            .map_err(|cause| Error::Unfinished { task_id: task_id.into(), cause: cause.into() })
    }

    async fn ask_about(&self, operation: Operation<'_>) -> Result<Task, Error> {
        serde_json::from_value(self.ask(operation).await?.whole()?).map_err(Error::bad_answer)
    }

    async fn ask(&self, operation: Operation<'_>) -> Result<Answer, Error> {
        self.bounded(self.endpoint().await?.ask(&self.carrier, operation, self.timeout)).await
    }

    async fn endpoint(&self) -> Result<&Endpoint, Error> {
        let discover = async || {
            let card = self.bounded(endpoint::fetch_card(&self.carrier, &self.url)).await;
            Endpoint::choose(card.map_err(|cause| Error::Card(cause.into()))?, &self.url)
        };
        self.endpoint.get_or_try_init(discover).await
    }

    async fn bounded<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::time::timeout(self.timeout, work).await.unwrap_or(Err(Error::TimedOut(self.timeout)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &without_secrets(&self.url)).finish_non_exhaustive()
    }
}
