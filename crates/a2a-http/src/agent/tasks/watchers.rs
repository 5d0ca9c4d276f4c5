//! Waking those who follow a task in the store when its revision changes.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

#[derive(Default)]
pub(super) struct Watchers {
    revisions: Mutex<HashMap<String, watch::Sender<u64>>>,
    added: Notify,
}

impl Watchers {
    pub(super) fn watch(&self, id: &str) -> watch::Receiver<u64> {
        let mut revisions = self.revisions.lock();
        let watching =
            revisions.entry(id.into()).or_insert_with(|| watch::Sender::new(0)).subscribe();
        self.added.notify_one();
        watching
    }

    pub(super) fn tell(&self, id: &str, revision: u64) {
        if let Some(sender) = self.revisions.lock().get(id) {
            sender.send_if_modified(|known| std::mem::replace(known, revision) != revision);
        }
    }

    /// The tasks that are watched, once there are any.
    pub(super) async fn watched(&self) -> Vec<String> {
        loop {
            let ids: Vec<_> = {
                let mut revisions = self.revisions.lock();
                revisions.retain(|_, sender| !sender.is_closed());
                revisions.keys().cloned().collect()
            };
            if !ids.is_empty() {
                return ids;
            }
            self.added.notified().await;
        }
    }
}
