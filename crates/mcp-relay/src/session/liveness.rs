//! Telling a frozen server from a busy one. Many do one thing at a time, and answer no ping during
//! a long call. So a server is frozen only if it stays silent for longer than any call may take.
//! Even then it is replaced only when a new request needs it, and it may yet wake before that.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use meshling_runtime::{Handle, time::timeout_at};
use tokio::sync::Mutex;

use super::Connection;
use crate::{
    Object,
    endpoint::{Endpoint, Tracker},
    message::PING,
};

/// How long a ping may take, once the server has had the time for every call before it.
const PING_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Liveness {
    /// Held by the one check that runs at a time.
    checking: Arc<Mutex<()>>,
    /// The number of the message that the server has failed to send, counting from 1.
    overdue: AtomicU64,
}

impl Liveness {
    pub(super) fn is_frozen(&self, endpoint: &Endpoint) -> bool {
        self.overdue.load(Ordering::Relaxed) > endpoint.messages_received()
    }
}

/// Checks on the server if a request is given up before its answer.
pub(super) struct Watch<'a> {
    connection: &'a Connection,
    tracker: &'a Tracker,
}

impl<'a> Watch<'a> {
    pub(super) fn over(connection: &'a Connection, tracker: &'a Tracker) -> Self {
        Self { connection, tracker }
    }

    pub(super) fn call_off(self) {
        std::mem::forget(self);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Connection { endpoint, closing, liveness, is_http, .. } = self.connection;
        // Over HTTP each request has a connection of its own, so a new session would be no better.
        if *is_http {
            return;
        }
        let Ok(runtime) = Handle::try_current() else { return };
        let Ok(only_check) = liveness.checking.clone().try_lock_owned() else { return };
        let tracker = Tracker::new(Duration::ZERO, None);
        let busy_until =
            self.tracker.busy_until.max(endpoint.busy_until().unwrap_or(tracker.busy_until));
        let next_message = endpoint.messages_received() + 1;
        let endpoint = endpoint.clone();
        let liveness = liveness.clone();
        runtime.spawn(closing.clone().run_until_cancelled_owned(async move {
            let _only_check = only_check;
            // It goes at once, so that no later call can be ahead of it.
            let ping = endpoint.request(&endpoint.sender, PING, Object::new(), &tracker);
            timeout_at(busy_until + PING_LIMIT, ping).await.ok();
            liveness.overdue.store(next_message, Ordering::Relaxed);
            if liveness.is_frozen(&endpoint) && endpoint.end_cause().is_none() {
                tracing::warn!("an MCP server answers no call and no ping, so it will be replaced");
            }
        }));
    }
}
