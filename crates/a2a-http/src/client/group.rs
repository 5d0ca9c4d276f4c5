//! Sending each request to the replica that has its task.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use futures::future::BoxFuture;
use lru::LruCache;
use meshling_carrier::{CarrierError, Outcome, Replica, Routing};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Client, operation::Operation, response::Answer};
use crate::Error;

const MAX_REMEMBERED: usize = 16_384;
/// A carrier has room for only so many, and must have some left for other requests.
const MAX_STREAMS: usize = 256;
const MAX_SEARCHED: usize = 16;

/// What the [clients](Client::in_group) of one carrier share: which replica has each task and
/// conversation, and how many streams [`send`](Client::send) may hold open.
#[derive(Clone)]
pub struct ClientGroup(Arc<Shared>);

struct Shared {
    /// By a hash of the agent's URL and the ID. A collision costs only a wrong first guess.
    replicas: Mutex<LruCache<u64, Replica>>,
    hasher: RandomState,
    streams: Semaphore,
}

impl ClientGroup {
    pub(super) fn try_stream(&self) -> Option<SemaphorePermit<'_>> {
        self.0.streams.try_acquire().ok()
    }

    fn replica(&self, url: &str, id: &str) -> Option<Replica> {
        self.0.replicas.lock().get(&self.0.hasher.hash_one((url, id))).cloned()
    }

    fn remember(&self, url: &str, id: &str, replica: &Replica) {
        let mut replicas = self.0.replicas.lock();
        replicas.put(self.0.hasher.hash_one((url, id)), replica.clone());
        if replicas.len() > MAX_REMEMBERED {
            replicas.pop_lru();
        }
    }
}

impl Default for ClientGroup {
    fn default() -> Self {
        let (replicas, streams) = (LruCache::unbounded().into(), Semaphore::new(MAX_STREAMS));
        Self(Arc::new(Shared { replicas, hasher: RandomState::new(), streams }))
    }
}

impl fmt::Debug for ClientGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientGroup").finish_non_exhaustive()
    }
}

impl Client {
    /// Asks the replica that has the task or conversation. If that is unknown or gone, and another
    /// has no such task, the rest are asked in turn.
    ///
    /// Boxed, so that it is compiled once and not in each future that awaits it.
    pub(super) fn ask<'a>(
        &'a self,
        operation: Operation<'a>,
    ) -> BoxFuture<'a, Result<Answer, Error>> {
        Box::pin(self.ask_replicas(operation))
    }

    async fn ask_replicas(&self, operation: Operation<'_>) -> Result<Answer, Error> {
        let endpoint = self.endpoint().await?;
        let known = |id: Option<&str>| self.group.replica(&self.url, id?);
        let holder = known(operation.task_id());
        let context_id = operation.message().and_then(|message| message.context_id.as_deref());
        let mut routing = match holder.clone().or_else(|| known(context_id)) {
            Some(replica) => Some(Routing::Prefer(replica)),
            None => operation.message().map(|_| Routing::Spread),
        };

        let (mut asked, mut not_found) = (Vec::new(), None);
        while asked.len() < MAX_SEARCHED {
            let mut replica = None;
            let answer = self.bounded(endpoint.ask(self, operation, routing, &mut replica)).await;
            match (answer, replica) {
                (Ok(answer), Some(replica)) => {
                    for id in answer.first().into_iter().flat_map(ids).chain(operation.task_id()) {
                        self.group.remember(&self.url, id, &replica);
                    }
                    return Ok(answer);
                }
                (Err(error), Some(replica))
                    if error.is_task_not_found() && holder.as_ref() != Some(&replica) =>
                {
                    asked.push(replica);
                    not_found = Some(error);
                    routing = Some(Routing::Except(asked.clone()));
                }
                (Err(error), _)
                    if not_found.is_some()
                        && !error.may_have_run()
                        && !error.is_task_not_found() =>
                {
                    break;
                }
                (answer, _) => return answer,
            }
        }
        let away = || {
            CarrierError::new(Outcome::NeverSent, "the replica that has the task cannot be reached")
        };
        Err(not_found.filter(|_| holder.is_none()).unwrap_or_else(|| away().into()))
    }
}

/// The task's and the conversation's, in a result of either version.
fn ids(result: &Value) -> impl Iterator<Item = &str> {
    let wrapped = ["task", "message", "statusUpdate", "artifactUpdate"]
        .iter()
        .find_map(|kind| result.get(kind));
    let inner = wrapped.unwrap_or(result);
    let task = inner.get("taskId").or(inner.get("id"));
    task.into_iter()
        .chain(inner.get("contextId"))
        .filter_map(Value::as_str)
        .filter(|id| !id.is_empty())
}
