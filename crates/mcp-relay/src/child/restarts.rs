use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Error, Session};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A caller waits out a pause this short. During a longer one, it is told why there is one.
const WORTH_WAITING: Duration = Duration::from_secs(2);

/// The backoff between the starts of one child server. A server that has answered a request is
/// started again at once. After each start that has led to no answer, the pause doubles, from
/// 250 ms up to 30 s.
#[derive(Debug, Default)]
pub struct Restarts(Mutex<Option<LastStart>>);

#[derive(Clone, Debug)]
struct LastStart {
    /// When its session opened, or failed to.
    settled_at: Instant,
    pause: Duration,
    /// Whether its session has answered a request, or why it had none.
    has_served: Result<Arc<AtomicBool>, Error>,
}

impl Restarts {
    /// Runs `open`, which starts the server, unless it is too soon for that.
    pub async fn start(
        &self,
        open: impl Future<Output = Result<Session, Error>>,
    ) -> Result<Session, Error> {
        let last = self.0.lock().clone().filter(LastStart::was_in_vain);
        if let Some(last) = &last {
            let wait = last.pause.saturating_sub(last.settled_at.elapsed());
            if wait > WORTH_WAITING {
                return Err(last.refusal(wait));
            }
            sleep(wait).await;
        }
        let opened = open.await;
        *self.0.lock() = Some(LastStart {
            settled_at: Instant::now(),
            pause: last.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(LONGEST_PAUSE)),
            has_served: opened.as_ref().map(Session::has_served).map_err(Error::clone),
        });
        opened
    }
}

impl LastStart {
    fn was_in_vain(&self) -> bool {
        !self.has_served.as_ref().is_ok_and(|has_served| has_served.load(Ordering::Relaxed))
    }

    fn refusal(&self, wait: Duration) -> Error {
        let cause = match &self.has_served {
            Ok(_) => "it ended before it had answered a request".into(),
            Err(Error::Initialize(reason)) => reason.clone(),
            Err(error) => error.to_string(),
        };
        let seconds = wait.as_secs();
        Error::Initialize(format!("it keeps failing, and is tried again in {seconds} s: {cause}"))
    }
}
