//! The other side's requests. Each runs in a task of its own, and gets one answer unless it is
//! cancelled.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, request::Parts};
use meshling_carrier::Turn;
use meshling_runtime::{spawn, time::timeout};
use parking_lot::Mutex;
use rmcp::ErrorData;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Budget, Endpoint};
use crate::{
    Object, Origin,
    message::{Answer, Id, Message, RpcError, takes_input},
    transport::Sender,
};

pub(crate) trait Handler: Send + Sync + 'static {
    /// It is called in the order of arrival. The future is dropped if the request is cancelled.
    fn answer(self: Arc<Self>, request: Request) -> BoxFuture<'static, Answer>;

    /// `cause` is whom the request that it belongs to was made for, if that is known.
    fn notified<'a>(
        &'a self,
        notification: &'a Message,
        cause: Option<Origin>,
    ) -> BoxFuture<'a, ()>;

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

impl Request {
    /// A trace in `meta`, the request's `_meta`, comes before one in its headers.
    pub(crate) fn turn(&self, meta: &Object) -> Turn {
        let none = HeaderMap::new();
        let headers = self.head.as_ref().map_or(&none, |head| &head.headers);
        let parent = meta.read::<String>("traceparent");
        let state = meta.read::<String>("tracestate");
        let field =
            |name: &str| if name == "traceparent" { parent.as_deref() } else { state.as_deref() };
        Turn::inbound(headers).with_trace(field)
    }
}

pub(super) struct Inbound {
    pub(super) tasks: TaskTracker,
    /// In the order of arrival. The key is not the ID, since a careless client may use one twice.
    running: Mutex<BTreeMap<u64, Running>>,
    budget: Budget,
}

struct Running {
    id: Id,
    /// `None` for a request that no question or log message can belong with.
    route: Option<Sender>,
    cancel: CancellationToken,
}

impl Inbound {
    pub(super) fn new(budget: Budget) -> Self {
        let tasks = TaskTracker::new();
        // A closed tracker still takes tasks, and can be waited for at any time.
        tasks.close();
        Self { tasks, running: Mutex::default(), budget }
    }

    pub(super) fn cancel(&self, id: &Id) {
        for request in self.running.lock().values().filter(|request| request.id == *id) {
            request.cancel.cancel();
        }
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
        let params = params.unwrap_or_default();
        let mut share = match self.inbound.budget.take(method.len() + params.size()).await {
            Ok(share) => share,
            Err(refusal) => {
                let error = ErrorData::from(refusal).into();
                route.send(&Message::response(id, Err(error))).await.ok();
                return cancel;
            }
        };
        let entry = Entry::new(
            self,
            Running {
                id: id.clone(),
                route: takes_input(&method).then(|| route.clone()),
                cancel: cancel.clone(),
            },
        );
        let request = Request {
            id: id.clone(),
            method,
            params,
            endpoint: self.clone(),
            route: route.clone(),
            head,
        };
        let answer = self.handler.clone().answer(request);
        let answering = async move {
            let _entry = entry;
            let answer = AssertUnwindSafe(answer).catch_unwind().await;
            let answer = answer.unwrap_or_else(|_| Err(RpcError::internal("the handler panicked")));
            share.grow(answer.as_ref().map_or(0, Object::size));
            route.send(&Message::response(id, answer)).await.ok();
        };
        spawn(self.inbound.tasks.track_future(cancel.clone().run_until_cancelled_owned(answering)));
        cancel
    }

    /// The route of the other side's latest call that is still running.
    pub(crate) fn route_of_call(&self) -> Option<Sender> {
        self.inbound.running.lock().values().rev().find_map(|request| request.route.clone())
    }

    /// Gives what is being answered or sent up to `grace` to finish, and cancels the rest.
    pub(crate) async fn drain(&self, grace: Duration) {
        timeout(grace, self.inbound.tasks.wait()).await.ok();
        self.cancel_all();
    }

    pub(crate) fn cancel_all(&self) {
        for request in self.inbound.running.lock().values() {
            request.cancel.cancel();
        }
    }
}

/// Keeps a request in the table until it is dropped.
struct Entry {
    endpoint: Arc<Endpoint>,
    key: u64,
}

impl Entry {
    fn new(endpoint: &Arc<Endpoint>, request: Running) -> Self {
        let mut running = endpoint.inbound.running.lock();
        let key = running.last_key_value().map_or(0, |(last, _)| last + 1);
        running.insert(key, request);
        Self { endpoint: endpoint.clone(), key }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.endpoint.inbound.running.lock().remove(&self.key);
    }
}
