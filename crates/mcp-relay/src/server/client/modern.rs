//! A modern client, which can be asked and told things only in answer to a request of its own. An
//! older server's question waits here for such a request.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use meshling_runtime::time::{Instant, sleep_until};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::{
    Handlers, LogMessage, Object, Origin,
    handlers::Responder,
    message::{Answer, ELICIT, LIST_ROOTS, Message, RpcError, SAMPLE},
    origin,
};

/// As many as our own client takes in one round.
const MAX_IN_A_ROUND: usize = 64;
/// A server does not say when it has put new roots into effect.
const ROOTS_SETTLE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(in crate::server) struct ModernClient {
    waiting: Mutex<Vec<Asked>>,
    arrivals: watch::Sender<()>,
    /// Whether a server has given up waiting for the roots, or may have those of an earlier run.
    are_roots_outdated: AtomicBool,
    roots_settle_at: Mutex<Option<Instant>>,
    /// Its requests that have named a log level, oldest first.
    log_readers: Mutex<Vec<Weak<origin::Inner>>>,
}

/// A server's question.
pub(in crate::server) struct Asked {
    pub(in crate::server) method: String,
    pub(in crate::server) params: Object,
    pub(in crate::server) answer: oneshot::Sender<Object>,
}

impl ModernClient {
    /// Waits for questions that a request with these capabilities can be given.
    pub(in crate::server) async fn questions_for(&self, capabilities: &Object) -> Vec<Asked> {
        let mut arrivals = self.arrivals.subscribe();
        loop {
            let is_declared = |asked: &mut Asked| {
                capability_for(&asked.method).is_some_and(|name| capabilities.get(name).is_some())
            };
            let taken: Vec<_> = {
                let mut waiting = self.waiting.lock();
                waiting.retain(|asked| !asked.answer.is_closed());
                waiting.extract_if(.., is_declared).take(MAX_IN_A_ROUND).collect()
            };
            if !taken.is_empty() {
                return taken;
            }
            arrivals.changed().await.ok();
        }
    }

    /// A server asks for the roots when it starts, which is before any call that could carry the
    /// question. So that the first call finds them in effect, this holds it back for a moment.
    pub(in crate::server) async fn settle_roots(&self, handlers: &Handlers) {
        if self.are_roots_outdated.swap(false, Ordering::Relaxed)
            && let Some(side) = handlers.side().filter(|side| side.declares("roots"))
        {
            side.roots_changed.send_replace(());
            self.expect_roots_to_settle();
        }
        loop {
            let settle_at = self.roots_settle_at.lock().filter(|&time| time > Instant::now());
            let Some(time) = settle_at else { return };
            sleep_until(time).await;
        }
    }

    pub(in crate::server) fn mark_roots_outdated(&self) {
        self.are_roots_outdated.store(true, Ordering::Relaxed);
    }

    pub(in crate::server) fn expect_roots_to_settle(&self) {
        *self.roots_settle_at.lock() = Some(Instant::now() + ROOTS_SETTLE);
    }

    pub(in crate::server) fn add_log_reader(&self, origin: &Origin) {
        let mut readers = self.log_readers.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&origin.0));
    }
}

fn capability_for(method: &str) -> Option<&'static str> {
    match method {
        ELICIT => Some("elicitation"),
        LIST_ROOTS => Some("roots"),
        SAMPLE => Some("sampling"),
        _ => None,
    }
}

/// Sets its flag when it is dropped, which it is only if the question gets no answer.
struct MissedRoots<'a>(&'a AtomicBool);

impl Drop for MissedRoots<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Responder for ModernClient {
    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            capability_for(method).ok_or_else(|| RpcError::method_not_found(method))?;
            let (answer, answered) = oneshot::channel();
            {
                let mut waiting = self.waiting.lock();
                waiting.retain(|asked| !asked.answer.is_closed());
                waiting.push(Asked { method: method.into(), params, answer });
            }
            self.arrivals.send_replace(());
            let missed_roots =
                (method == LIST_ROOTS).then(|| MissedRoots(&self.are_roots_outdated));
            let answer =
                answered.await.map_err(|_| RpcError::internal("the client did not answer"))?;
            std::mem::forget(missed_roots);
            Ok(answer)
        })
    }

    /// Only a log message has a place in this revision, and only within a request that wants it.
    fn tell<'a>(
        &'a self,
        notification: &'a Message,
        cause: Option<&'a Origin>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(message) = LogMessage::read(notification) else { return };
            let route_of = |origin: &Origin| {
                let reply = origin.reply()?;
                (reply.log_level? <= message.level).then_some(reply.route)
            };
            let route = match cause {
                Some(cause) => route_of(cause),
                None => {
                    let readers = self.log_readers.lock();
                    readers.iter().rev().find_map(|reader| route_of(&Origin(reader.upgrade()?)))
                }
            };
            if let Some(route) = route {
                route.send(notification).await.ok();
            }
        })
    }
}
