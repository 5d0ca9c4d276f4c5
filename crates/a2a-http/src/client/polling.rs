//! Waiting for a task's end by asking after it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::Client;
use crate::{Error, Task, TaskState, error::code};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) type Observer = Arc<dyn Fn(&Task) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Polling {
    pub(super) limit: Duration,
    pub(super) interval: Option<Duration>,
    pub(super) passes_questions: bool,
    pub(super) observer: Option<Observer>,
    pub(super) read_hold: fn(&Task) -> Option<&str>,
}

impl Polling {
    pub(super) fn is_over(&self, task: &Task) -> bool {
        let state = task.status.state;
        state == TaskState::Unknown
            || if self.passes_questions { state.is_terminal() } else { state.is_settled() }
    }

    pub(super) fn report(&self, before: Option<&Task>, task: &Task) {
        let is_news = before.is_none_or(|before| {
            before.status.state != task.status.state
                || (self.read_hold)(before) != (self.read_hold)(task)
        });
        if let Some(observer) = self.observer.as_ref().filter(|_| is_news) {
            observer(task);
        }
    }
}

impl Client {
    /// Polls until the task is over. `latest` is the task as it was seen a moment ago, if it was.
    pub(super) async fn poll(
        &self,
        id: &str,
        mut latest: Option<Task>,
        since: Instant,
    ) -> Result<Task, Error> {
        let Polling { limit, interval, .. } = self.polling;
        let mut failure = None;
        let polling = async {
            let mut backoff = FIRST_PAUSE;
            loop {
                if latest.is_some() || failure.is_some() {
                    sleep(interval.unwrap_or(backoff)).await;
                    backoff = (backoff * 2).min(LONGEST_PAUSE);
                }
                match self.get(id).await {
                    Ok(task) => {
                        self.polling.report(latest.as_ref(), &task);
                        if self.polling.is_over(&task) {
                            return Ok(task);
                        }
                        (latest, failure) = (Some(task), None);
                    }
                    Err(error) if is_passing(&error) => failure = Some(error),
                    Err(error) => return Err(error),
                }
            }
        };
        let ended = timeout(limit.saturating_sub(since.elapsed()), polling).await;
        if let (Err(_), Some(error)) = (&ended, failure) {
            tracing::warn!(%error, task = id, "the last poll of a task had failed");
        }
        ended.unwrap_or(Err(Error::TimedOut(limit))).map_err(|cause| Error::Unfinished {
            task_id: id.into(),
            latest: latest.map(Box::new),
            cause: cause.into(),
        })
    }
}

fn is_passing(error: &Error) -> bool {
    match error {
        Error::Carrier(error) => !error.is_lasting(),
        Error::Body(crate::BodyError::Cut(_)) | Error::TimedOut(_) => true,
        Error::Status { status: 429 | 500.., .. } | Error::Rpc { code: code::INTERNAL, .. } => true,
        _ => false,
    }
}
