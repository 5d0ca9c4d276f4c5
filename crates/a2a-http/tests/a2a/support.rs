//! An agent that does as it is told, and a store that can be made to fail.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use http::{HeaderMap, Request};
use meshling_a2a_http::{
    Agent, AgentCard, Answer, Body, BoxError, Client, Job, MemoryStore, Requester,
    store::{Append, Filter, Matches, Record, SharedStore, StoreResult, Write},
};
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::ServiceExt;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// A number counts that many seconds, with a chunk and a checkpoint for each.
pub(crate) async fn act(job: Job, steps: Arc<AtomicUsize>) -> Result<Answer, BoxError> {
    let count: u64 = match job.text().as_str() {
        "ask" => return Ok(Answer::question("which one?")),
        "log in" => return Ok(Answer::auth_required("open the link")),
        "hello" => return Ok(Answer::message(["hi"])),
        "forever" => std::future::pending().await,
        count => count.parse()?,
    };
    let done = job.last_checkpoint().and_then(|done| done.as_u64()).unwrap_or(0);
    for step in done + 1..=count {
        sleep(SECOND).await;
        steps.fetch_add(1, Ordering::Relaxed);
        job.write(format!("{step},"))?;
        job.checkpoint(step).await?;
    }
    Ok("end".into())
}

pub(crate) fn agent() -> Agent {
    Agent::new(AgentCard::new("Actor", "Does as it is told."), |job| act(job, Arc::default()))
}

pub(crate) fn client_of(agent: &Agent) -> Client {
    Client::new(agent.clone(), "http://agent.test")
}

pub(crate) fn client_named(name: &'static str, agent: &Agent) -> Client {
    let naming = agent.clone().map_request(move |mut request: Request<Body>| {
        request.extensions_mut().insert(Requester(name.into()));
        request
    });
    Client::new(naming, "http://agent.test")
}

pub(crate) async fn started(client: &Client, text: &str) -> String {
    client.start(text).await.unwrap().task().unwrap().id.clone()
}

/// `line` is a method and a path. The caller is called `ann`.
pub(crate) async fn http(
    agent: &Agent,
    line: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> (u16, HeaderMap, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let mut request =
        Request::builder().method(method).uri(path).extension(Requester("ann".into()));
    for (name, value) in headers.iter().chain(&[("content-type", "application/json")]) {
        request = request.header(*name, *value);
    }
    let response = agent.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await;
    let (head, body) = response.unwrap().into_parts();
    let json = serde_json::from_slice(&body.bytes(usize::MAX).await.unwrap()).unwrap_or_default();
    (head.status.as_u16(), head.headers, json)
}

pub(crate) async fn rpc(agent: &Agent, method: &str, params: Value) -> Value {
    http(
        agent,
        "POST /",
        &[],
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
    )
    .await
    .2
}

/// One replica's way to a store.
#[derive(Clone)]
pub(crate) struct Link {
    store: MemoryStore,
    condition: Arc<Mutex<Condition>>,
    pub(crate) read_time: Duration,
    /// Every snapshot and entry that was sent.
    pub(crate) sent: Arc<Mutex<Vec<String>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    Up,
    Down,
    /// The store acts, and its next answer to a write is lost.
    LosingAnAnswer,
}

impl Link {
    pub(crate) fn to(store: &MemoryStore) -> Self {
        Self {
            store: store.clone(),
            condition: Arc::new(Condition::Up.into()),
            read_time: Duration::ZERO,
            sent: Arc::default(),
        }
    }

    pub(crate) fn set(&self, condition: Condition) {
        *self.condition.lock().unwrap() = condition;
    }

    fn pass<'a, T: Send + 'a>(
        &'a self,
        call: impl FnOnce() -> StoreResult<'a, T>,
    ) -> StoreResult<'a, T> {
        if *self.condition.lock().unwrap() == Condition::Down {
            Box::pin(async { Err("down".into()) })
        } else {
            call()
        }
    }

    fn pass_write<'a>(
        &'a self,
        call: impl FnOnce() -> StoreResult<'a, bool>,
    ) -> StoreResult<'a, bool> {
        let made = self.pass(call);
        if *self.condition.lock().unwrap() != Condition::LosingAnAnswer {
            return made;
        }
        self.set(Condition::Up);
        Box::pin(async { made.await.and(Err("no answer".into())) })
    }
}

impl SharedStore for Link {
    fn write(&self, write: Write) -> StoreResult<'_, bool> {
        self.sent.lock().unwrap().push(write.snapshot.clone());
        self.pass_write(|| self.store.write(write))
    }

    fn append(&self, append: Append) -> StoreResult<'_, bool> {
        self.sent.lock().unwrap().push(append.entry.clone());
        self.pass_write(|| self.store.append(append))
    }

    fn read<'a>(&'a self, id: &'a str, after: u64) -> StoreResult<'a, Option<Record>> {
        Box::pin(async move {
            sleep(self.read_time).await;
            self.pass(|| self.store.read(id, after)).await
        })
    }

    fn revisions(&self, ids: Vec<String>) -> StoreResult<'_, Vec<(String, u64)>> {
        self.pass(|| self.store.revisions(ids))
    }

    fn renew(&self, held: Vec<(String, String)>, lease: Duration) -> StoreResult<'_, Vec<String>> {
        self.pass(|| self.store.renew(held, lease))
    }

    fn due(&self, limit: usize) -> StoreResult<'_, Vec<String>> {
        self.pass(|| self.store.due(limit))
    }

    fn list(&self, filter: Filter) -> StoreResult<'_, Matches> {
        self.pass(|| self.store.list(filter))
    }

    fn remove_expired(&self) -> StoreResult<'_, bool> {
        self.pass(|| self.store.remove_expired())
    }
}
