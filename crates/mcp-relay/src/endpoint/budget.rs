//! A bound on what the other side can make us hold: its requests in progress, and the answers that
//! it has not read yet.

use std::time::Duration;

use meshling_runtime::time::timeout;
use tokio::sync::watch;

use crate::Refusal;

const MAX_REQUESTS: usize = 4096;
/// The budget in bytes is this many times the limit for one message.
const MESSAGES: usize = 8;
/// Nothing is read meanwhile, cancellations included, so it is short.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Budget {
    used: watch::Sender<usize>,
    bytes: usize,
}

/// Given back when it is dropped.
pub(super) struct Share {
    used: watch::Sender<usize>,
    bytes: usize,
}

impl Budget {
    pub(crate) fn for_messages_of(limit: usize) -> Self {
        Self { used: watch::Sender::new(0), bytes: limit.saturating_mul(MESSAGES) }
    }

    /// A small request counts as larger than it is, which limits their number.
    pub(super) async fn take(&self, bytes: usize) -> Result<Share, Refusal> {
        let has_room = |used: &usize| *used < self.bytes;
        let is_full = !has_room(&self.used.borrow());
        if is_full
            && timeout(WAIT_FOR_ROOM, self.used.subscribe().wait_for(has_room)).await.is_err()
        {
            let limit = format!("over {MAX_REQUESTS} requests or {} bytes in progress", self.bytes);
            return Err(Refusal::Busy(limit));
        }
        let mut share = Share { used: self.used.clone(), bytes: 0 };
        share.grow(bytes.max(self.bytes / MAX_REQUESTS));
        Ok(share)
    }
}

impl Share {
    pub(super) fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        // Nobody waits for there to be less room.
        self.used.send_if_modified(|used| {
            *used += bytes;
            false
        });
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.send_if_modified(|used| {
            *used -= self.bytes;
            self.used.receiver_count() > 0
        });
    }
}
