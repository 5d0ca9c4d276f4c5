//! One end of a JSON-RPC conversation, on any transport. A client and a server are alike here: each
//! sends requests, and answers the other's.

mod budget;
mod inbound;
mod tracker;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{StreamExt, future::BoxFuture};
use meshling_carrier::{CarrierError, Outcome, Turn};
use meshling_runtime::{Handle, time::Instant};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use self::inbound::Inbound;
pub(crate) use self::{
    budget::Budget,
    inbound::{Handler, Request},
    tracker::{OnProgress, Tracker},
};
use crate::{
    Error, Object, Progress,
    message::{ACKNOWLEDGED, Answer, CANCELLED, INITIALIZE, Id, Message, PROGRESS, Received},
    revision::META_SUBSCRIPTION,
    transport::{Inbox, Incoming, Sender},
};

pub(crate) struct Endpoint {
    /// For every message that is not tied to a route of its own.
    pub(crate) sender: Sender,
    handler: Arc<dyn Handler>,
    outbound: Mutex<Outbound>,
    inbound: Inbound,
    messages_received: AtomicU64,
}

/// Our own requests.
#[derive(Default)]
struct Outbound {
    last_id: u64,
    pending: HashMap<u64, Pending>,
    /// Why no more answers can come.
    end: Option<CarrierError>,
}

struct Pending {
    answer: oneshot::Sender<Result<Answer, Error>>,
    tracker: Arc<Tracker>,
}

impl Endpoint {
    pub(crate) fn new(sender: Sender, handler: Arc<dyn Handler>) -> Arc<Self> {
        let budget = Budget::for_messages_of(sender.limit);
        Self::with_budget(sender, handler, budget)
    }

    pub(crate) fn with_budget(
        sender: Sender,
        handler: Arc<dyn Handler>,
        budget: Budget,
    ) -> Arc<Self> {
        Arc::new(Self {
            inbound: Inbound::new(budget),
            sender,
            handler,
            outbound: Mutex::default(),
            messages_received: AtomicU64::new(0),
        })
    }

    /// Sends a request once, on `route`, and waits for its answer. Dropping the future cancels it.
    pub(crate) async fn request(
        &self,
        route: &Sender,
        method: &str,
        mut params: Object,
        tracker: &Arc<Tracker>,
    ) -> Result<Answer, Error> {
        let (id, mut answer) = self.register(tracker)?;
        // MCP forbids cancelling `initialize`.
        let route_to_cancel = (method != INITIALIZE).then_some(route);
        let mut waiting = Waiting { endpoint: self, id, route_to_cancel };
        if tracker.wants_progress() {
            let meta = params.object("_meta").unwrap_or_default();
            params.set("_meta", meta.with("progressToken", json!(id)));
        }
        let message = Message::request(id.into(), method, params);
        // A write may be stuck when the end comes, and over HTTP another stream may bring the answer.
        let answer = tokio::select! {
            biased;
            answer = &mut answer => answer,
            sent = route.send_tracked(&message, &tracker.has_left) => {
                sent.inspect_err(|_| waiting.route_to_cancel = None)?;
                answer.await
            }
        };
        // Only now that the write has been dropped is it certain whether the request left.
        answer.unwrap_or_else(|_| match self.end_cause() {
            Some(cause) if tracker.was_sent() => Err(Error::Interrupted(cause)),
            _ => Err(Error::Closed),
        })
    }

    /// Handles each message until there are no more, and returns why.
    pub(crate) async fn read(self: &Arc<Self>, incoming: &mut Incoming) -> CarrierError {
        loop {
            match incoming.next().await {
                Some(Ok(received)) => self.receive(received, None).await,
                Some(Err(cause)) => return cause,
                None => return CarrierError::new(Outcome::MayHaveRun, EndOfStream),
            }
        }
    }

    /// `related` is the request of ours on whose own stream it came. This waits only when the other
    /// side sends more than it, or the client that it is passed on to, takes back.
    pub(crate) async fn receive(self: &Arc<Self>, received: Received, related: Option<u64>) {
        self.messages_received.fetch_add(1, Ordering::Relaxed);
        match received {
            Ok(Message::Response { id: Some(id), answer }) => self.settle(&id, Ok(answer)),
            Ok(Message::Response { id: None, .. }) => {
                tracing::debug!("dropped an error that names no request")
            }
            Ok(Message::Request { id, method, params }) => {
                self.start(id, method, params, self.sender.clone(), None).await;
            }
            Ok(notification) => self.take_notice(&notification, related).await,
            Err(malformed) => match &malformed.answers {
                Some(id) => {
                    self.settle(id, Err(Error::BadAnswer(format!("it {}", malformed.fault))));
                }
                None if malformed.request.is_some() || self.handler.answers_garbage() => {
                    self.sender.send(&malformed.refusal()).await.ok();
                }
                None => tracing::debug!("dropped a message that {}", malformed.fault),
            },
        }
    }

    /// Fails every request of ours, now and from now on.
    pub(crate) fn end(&self, cause: CarrierError) {
        let mut outbound = self.outbound.lock();
        outbound.end.get_or_insert(cause);
        outbound.pending.clear();
    }

    pub(crate) fn end_cause(&self) -> Option<CarrierError> {
        self.outbound.lock().end.clone()
    }

    pub(crate) fn messages_received(&self) -> u64 {
        self.messages_received.load(Ordering::Relaxed)
    }

    /// Until when our unanswered requests may keep the other side busy.
    pub(crate) fn busy_until(&self) -> Option<Instant> {
        self.outbound.lock().pending.values().map(|pending| pending.tracker.busy_until).max()
    }

    fn register(
        &self,
        tracker: &Arc<Tracker>,
    ) -> Result<(u64, oneshot::Receiver<Result<Answer, Error>>), Error> {
        let mut outbound = self.outbound.lock();
        if outbound.end.is_some() {
            return Err(Error::Closed);
        }
        outbound.last_id += 1;
        let id = outbound.last_id;
        let (answer, receiver) = oneshot::channel();
        outbound.pending.insert(id, Pending { answer, tracker: tracker.clone() });
        Ok((id, receiver))
    }

    fn settle(&self, id: &Id, outcome: Result<Answer, Error>) {
        let pending = id.number().and_then(|id| self.outbound.lock().pending.remove(&id));
        if let Some(pending) = pending {
            pending.answer.send(outcome).ok();
        }
    }

    async fn take_notice(&self, notification: &Message, related: Option<u64>) {
        match notification.method() {
            Some(CANCELLED) => {
                notification.cancelled().iter().for_each(|id| self.inbound.cancel(id))
            }
            Some(PROGRESS) => _ = self.report_progress(notification),
            Some(ACKNOWLEDGED) => _ = self.acknowledge(notification, related),
            _ => {
                let cause = related.and_then(|id| self.tracker_of(id)?.origin.clone());
                self.handler.notified(notification, cause).await;
            }
        }
    }

    fn report_progress(&self, notification: &Message) -> Option<()> {
        let params = notification.params()?;
        let id = Id::new(params.get("progressToken")?)?.number()?;
        self.tracker_of(id)?.report(Progress::from_params(params)?);
        Some(())
    }

    fn acknowledge(&self, notification: &Message, related: Option<u64>) -> Option<()> {
        let params = notification.params()?;
        let named = || Id::new(params.object("_meta")?.get(META_SUBSCRIPTION)?)?.number();
        let accepted = params.object("notifications").unwrap_or_default();
        self.tracker_of(related.or_else(named)?)?.acknowledged.set(accepted).ok()
    }

    fn tracker_of(&self, id: u64) -> Option<Arc<Tracker>> {
        Some(self.outbound.lock().pending.get(&id)?.tracker.clone())
    }
}

impl Inbox for Endpoint {
    fn deliver(
        self: Arc<Self>,
        received: Received,
        related: Option<u64>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.receive(received, related).await })
    }
}

/// The other side ended its stream, and gave no reason.
#[derive(Debug, thiserror::Error)]
#[error("the stream ended before its answer")]
pub(crate) struct EndOfStream;

/// Takes a request out of the table when its caller goes, and cancels it if it has left.
struct Waiting<'a> {
    endpoint: &'a Endpoint,
    id: u64,
    route_to_cancel: Option<&'a Sender>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let unanswered = self.endpoint.outbound.lock().pending.remove(&self.id);
        if unanswered.is_some_and(|pending| pending.tracker.was_sent())
            && let Some(route) = self.route_to_cancel.cloned()
            && let Ok(runtime) = Handle::try_current()
        {
            let params = Object::new()
                .with("requestId", json!(self.id))
                .with("reason", json!("the caller stopped waiting"));
            let notice = Message::notification(CANCELLED, params);
            let sending = async move { route.send(&notice).await };
            runtime.spawn(self.endpoint.inbound.tasks.track_future(Turn::current().scope(sending)));
        }
    }
}
