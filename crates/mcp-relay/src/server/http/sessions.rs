//! What is kept of each client over HTTP.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Once, Weak, atomic::AtomicBool},
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture, stream, stream::BoxStream};
use lru::LruCache;
use meshling_runtime::{
    spawn,
    time::{Instant, sleep},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{
    Error,
    endpoint::{Budget, Endpoint},
    message::Message,
    server::{
        Server,
        conversation::{Conversation, OpenConversation, Sharing},
    },
    transport::{Outgoing, Sender},
};

const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// Messages for a client that has no stream open to take them.
const BACKLOG: usize = 256;
/// For a client with a service of its own, whose child servers would otherwise run for good.
const IDLE_LIMIT: Duration = Duration::from_mins(15);
const IDLE_CHECK: Duration = Duration::from_mins(1);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// An older client's `Mcp-Session-Id`.
    Id(http::HeaderValue),
    /// What a modern client calls itself in the URL.
    Name(String),
}

/// A request, or an open stream, holds a clone of its session.
pub(super) struct Session {
    pub(super) open: OpenConversation,
    /// Whatever the server says unasked. The client's open stream holds the lock.
    pub(super) unasked: Arc<tokio::sync::Mutex<BoxStream<'static, Message>>>,
    used_at: Mutex<Instant>,
}

/// The one that was used least recently makes room, and its client opens anew.
pub(super) struct Sessions {
    kept: Mutex<LruCache<Key, Arc<Session>>>,
    sweeping: Once,
}

impl Session {
    pub(super) fn new(server: &Server, sharing: Sharing, budget: &Budget) -> Arc<Self> {
        let conversation = Conversation::new(server.clone(), sharing);
        let (sender, mut backlog) = mpsc::channel(BACKLOG);
        let backlog = stream::poll_fn(move |context| backlog.poll_recv(context));
        let unasked = stream::select(backlog, conversation.notices()).boxed();
        let sender = Sender::new(Backlog(sender), server.message_limit);
        let endpoint = Endpoint::with_budget(sender, conversation.clone(), budget.clone());
        Arc::new(Self {
            open: OpenConversation { conversation, endpoint },
            unasked: Arc::new(unasked.into()),
            used_at: Instant::now().into(),
        })
    }

    fn is_idle_with_own_service(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.open.conversation.has_own_service()
    }
}

impl Sessions {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { kept: LruCache::sparse(MAX_SESSIONS).into(), sweeping: Once::new() })
    }

    pub(super) fn len(&self) -> usize {
        self.kept.lock().len()
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<Session>> {
        self.kept
            .lock()
            .get(key)
            .cloned()
            .inspect(|session| *session.used_at.lock() = Instant::now())
    }

    pub(super) fn get_or_insert(
        self: &Arc<Self>,
        key: Key,
        new: impl FnOnce() -> Arc<Session>,
    ) -> Arc<Session> {
        self.sweeping.call_once(|| drop(spawn(sweep(Arc::downgrade(self)))));
        let session = self.kept.lock().get_or_insert(key, new).clone();
        *session.used_at.lock() = Instant::now();
        session
    }

    pub(super) fn remove(&self, key: &Key) -> Option<Arc<Session>> {
        self.kept.lock().pop(key)
    }

    /// Ends the session that has been idle longest among those with a service of their own.
    pub(super) fn make_room(&self) {
        let mut kept = self.kept.lock();
        let idle = kept.iter().rev().find(|(_, session)| session.is_idle_with_own_service());
        if let Some(key) = idle.map(|(key, _)| key.clone()) {
            kept.pop(&key);
        }
    }
}

async fn sweep(sessions: Weak<Sessions>) {
    loop {
        sleep(IDLE_CHECK).await;
        let Some(sessions) = sessions.upgrade() else { return };
        let mut kept = sessions.kept.lock();
        let mut expired = Vec::new();
        for (key, session) in kept.iter() {
            let mut used_at = session.used_at.lock();
            if !session.is_idle_with_own_service() {
                *used_at = Instant::now();
            } else if used_at.elapsed() >= IDLE_LIMIT {
                expired.push(key.clone());
            }
        }
        expired.iter().for_each(|key| drop(kept.pop(key)));
    }
}

/// A client need not open a stream, and a server's notifications must not wait for one.
struct Backlog(mpsc::Sender<Message>);

impl Outgoing for Backlog {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        if self.0.capacity() == 0 && matches!(message, Message::Notification { .. }) {
            tracing::debug!("dropped a notification, since {BACKLOG} wait for the client's stream");
            return Box::pin(std::future::ready(Ok(())));
        }
        Outgoing::send(&self.0, message, has_left)
    }
}
