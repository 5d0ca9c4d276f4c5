//! Telling a frozen server from a busy one. Many do one thing at a time, and answer no ping during
//! a long call. So a server is frozen only if it stays silent for longer than any call may take.

use std::{sync::Arc, time::Duration};

use meshling_carrier::{CarrierError, Outcome};
use tokio::time::timeout_at;

use super::Connection;
use crate::{Object, endpoint::Tracker, message::PING};

/// How long a ping may take, once the server has had the time for every call before it.
const PING_LIMIT: Duration = Duration::from_secs(5);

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
        let Connection { endpoint, closing, liveness_check, is_http, .. } = self.connection;
        // Over HTTP each request has a connection of its own, so a new session would be no better.
        if *is_http {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let Ok(only_check) = liveness_check.clone().try_acquire_owned() else { return };
        let busy_until = self.tracker.busy_until;
        let deadline = endpoint.busy_until().map_or(busy_until, |other| other.max(busy_until));
        let endpoint = Arc::clone(endpoint);
        let close = closing.clone();
        runtime.spawn(closing.clone().run_until_cancelled_owned(async move {
            let _only_check = only_check;
            let received = endpoint.messages_received();
            // It goes at once, so that no later call can be ahead of it.
            let tracker = Tracker::new(Duration::ZERO, None);
            let ping = endpoint.request(&endpoint.sender, PING, Object::new(), &tracker);
            let is_unanswered =
                timeout_at(deadline.max(tracker.busy_until) + PING_LIMIT, ping).await.is_err();
            if is_unanswered && endpoint.messages_received() == received {
                tracing::warn!("an MCP server has frozen, so its session is ended");
                let cause = "the server had frozen: it answered no call and no ping";
                endpoint.end(CarrierError::new(Outcome::MayHaveRun, cause));
                close.cancel();
            }
        }));
    }
}
