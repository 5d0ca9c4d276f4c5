//! The other side's requests. Each runs in a task of its own, and gets one answer unless it is
//! cancelled.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::request::Parts;
use parking_lot::Mutex;
use rmcp::ErrorData;
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::Endpoint;
use crate::{
    Object, Refusal,
    message::{Answer, Id, Message, RpcError},
    transport::Sender,
};

/// Requests in progress and unwritten answers may together be as large as this many messages.
const BUDGET_IN_MESSAGES: usize = 8;
const MAX_IN_PROGRESS: usize = 4096;
/// Nothing is read meanwhile, cancellations included, so it is short.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

pub(crate) trait Handler: Send + Sync + 'static {
    /// The future is dropped if the request is cancelled.
    fn answer(self: Arc<Self>, request: Request) -> BoxFuture<'static, Answer>;

    fn notified(&self, _notification: &Message) {}

    /// Whether something with no ID that cannot be read gets an error, as JSON-RPC asks of a server.
    fn answers_garbage(&self) -> bool {
        false
    }
}

pub(crate) struct Request {
    pub(crate) id: Id,
    pub(crate) method: String,
    pub(crate) params: Object,
    pub(crate) endpoint: Arc<Endpoint>,
    /// For its answer, and for the messages that belong with it.
    pub(crate) route: Sender,
    /// The HTTP request that brought it.
    pub(crate) head: Option<Arc<Parts>>,
}

pub(super) struct Inbound {
    pub(super) tasks: TaskTracker,
    /// By a number of our own, since a careless client may use one ID twice.
    running: Mutex<(u64, HashMap<u64, Running>)>,
    /// The bytes that are held for the other side.
    load: watch::Sender<usize>,
    budget: usize,
}

struct Running {
    id: Id,
    route: Sender,
    cancel: CancellationToken,
}

impl Inbound {
    pub(super) fn new(message_limit: usize) -> Self {
        let tasks = TaskTracker::new();
        // A closed tracker still takes tasks, and can be waited for at any time.
        tasks.close();
        Self {
            tasks,
            running: Mutex::default(),
            load: watch::Sender::new(0),
            budget: message_limit.saturating_mul(BUDGET_IN_MESSAGES),
        }
    }

    pub(super) fn cancel(&self, id: &Id) {
        let running = self.running.lock();
        for request in running.1.values().filter(|request| request.id == *id) {
            request.cancel.cancel();
        }
    }

    async fn has_room(&self) -> bool {
        let is_light = |load: &usize| *load < self.budget;
        if is_light(&self.load.borrow()) {
            return true;
        }
        let mut load = self.load.subscribe();
        timeout(WAIT_FOR_ROOM, load.wait_for(is_light)).await.is_ok()
    }
}

impl Endpoint {
    /// Starts answering a request on `route`. The token cancels it.
    pub(crate) async fn start(
        self: &Arc<Self>,
        id: Id,
        method: String,
        params: Option<Object>,
        route: Sender,
        head: Option<Arc<Parts>>,
    ) -> CancellationToken {
        let cancel = CancellationToken::new();
        let budget = self.inbound.budget;
        if !self.inbound.has_room().await {
            let limit = format!("over {MAX_IN_PROGRESS} or {budget} bytes in progress");
            let error = ErrorData::from(Refusal::Busy(limit));
            route.send(&Message::response(id, Err(error.into()))).await.ok();
            return cancel;
        }
        let params = params.unwrap_or_default();
        let running = Running { id: id.clone(), route: route.clone(), cancel: cancel.clone() };
        let mut work = Work::begin(self, running, params.size().max(budget / MAX_IN_PROGRESS));
        let request = Request { id, method, params, endpoint: self.clone(), route, head };
        let handler = self.handler.clone();
        let answering = async move {
            let (id, route) = (request.id.clone(), request.route.clone());
            let answer = AssertUnwindSafe(handler.answer(request)).catch_unwind().await;
            let answer = answer.unwrap_or_else(|_| Err(RpcError::internal("the handler panicked")));
            work.hold(answer.as_ref().map_or(0, Object::size));
            route.send(&Message::response(id, answer)).await.ok();
        };
        self.inbound.tasks.spawn(cancel.clone().run_until_cancelled_owned(answering));
        cancel
    }

    /// A route that the other side is reading now: that of its latest request, or else the usual one.
    pub(crate) fn open_route(&self) -> Sender {
        let running = self.inbound.running.lock();
        let latest = running.1.iter().max_by_key(|&(number, _)| number);
        latest.map_or(&self.sender, |(_, request)| &request.route).clone()
    }

    /// Gives what is being answered or sent up to `grace` to finish, and cancels the rest.
    pub(crate) async fn drain(&self, grace: Duration) {
        timeout(grace, self.inbound.tasks.wait()).await.ok();
        self.cancel_all();
    }

    pub(crate) fn cancel_all(&self) {
        for request in self.inbound.running.lock().1.values() {
            request.cancel.cancel();
        }
    }
}

/// A request's entry in the table, and its share of the budget.
struct Work {
    endpoint: Arc<Endpoint>,
    number: u64,
    bytes: usize,
}

impl Work {
    fn begin(endpoint: &Arc<Endpoint>, request: Running, bytes: usize) -> Self {
        let (last_number, running) = &mut *endpoint.inbound.running.lock();
        *last_number += 1;
        running.insert(*last_number, request);
        let mut work = Self { endpoint: endpoint.clone(), number: *last_number, bytes: 0 };
        work.hold(bytes);
        work
    }

    fn hold(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.endpoint.inbound.load.send_modify(|load| *load += bytes);
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let inbound = &self.endpoint.inbound;
        inbound.running.lock().1.remove(&self.number);
        inbound.load.send_modify(|load| *load -= self.bytes);
    }
}
