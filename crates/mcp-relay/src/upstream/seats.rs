//! Room for so many sessions. One that is idle gives its seat to one that waits.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use meshling_runtime::time::timeout;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use crate::Refusal;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Seats {
    pub(super) count: usize,
    free: Arc<Semaphore>,
    /// Each entry lives as long as its caller waits.
    ask: mpsc::Sender<Weak<()>>,
    /// The lock is fair, so the session that has been idle longest is asked first.
    asked: Mutex<mpsc::Receiver<Weak<()>>>,
}

impl Seats {
    pub(super) fn new(count: usize) -> Self {
        let (ask, asked) = mpsc::channel(count);
        Self { count, free: Semaphore::new(count).into(), ask, asked: asked.into() }
    }

    pub(super) async fn take(&self, whose: &str) -> Result<OwnedSemaphorePermit, Refusal> {
        let waiting = Arc::new(());
        let asking = async {
            self.ask.send(Arc::downgrade(&waiting)).await.ok();
            std::future::pending().await
        };
        let taking = async {
            tokio::select! {
                biased;
                seat = self.free.clone().acquire_owned() => seat.ok(),
                never = asking => never,
            }
        };
        let seat = timeout(PATIENCE, taking).await.ok().flatten();
        seat.ok_or_else(|| {
            Refusal::Busy(format!("over the limit of {} sessions{whose}", self.count))
        })
    }

    /// Returns when someone is waiting for a seat.
    pub(super) async fn wanted(&self) {
        let mut asked = self.asked.lock().await;
        while asked.recv().await.is_some_and(|waiting| waiting.strong_count() == 0) {}
    }
}
