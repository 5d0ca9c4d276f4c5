//! Waiting for a task's end by asking after it.

use std::{sync::Arc, time::Duration};

use meshling_runtime::time::{Instant, sleep, timeout};

use super::Client;
use crate::{ArtifactUpdate, Error, Event, Task, TaskState, delivered::Delivered, error::code};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) type Observer = Arc<dyn Fn(&Task) + Send + Sync>;
pub(super) type ChunkObserver = Arc<dyn Fn(&ArtifactUpdate) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Polling {
    pub(super) limit: Duration,
    pub(super) interval: Option<Duration>,
    pub(super) passes_questions: bool,
    pub(super) observer: Option<Observer>,
    pub(super) chunk_observer: Option<ChunkObserver>,
    pub(super) read_hold: fn(&Task) -> Option<&str>,
}

impl Polling {
    pub(super) fn is_over(&self, task: &Task) -> bool {
        let state = task.status.state;
        state == TaskState::Unknown
            || if self.passes_questions { state.is_terminal() } else { state.is_settled() }
    }
}

/// Tells the observers what is new in one task.
pub(super) struct Reporter<'a> {
    client: &'a Client,
    reported: Option<(TaskState, Option<String>)>,
    delivered: Delivered,
}

impl Reporter<'_> {
    pub(super) fn report(&mut self, task: &Task) {
        let polling = &self.client.polling;
        if let Some(observer) = polling.chunk_observer.as_ref().filter(|_| self.client.streams()) {
            for event in self.delivered.missed(task) {
                self.delivered.note(&event);
                if let Event::ArtifactUpdate(update) = &event {
                    observer(update);
                }
            }
        }
        let Some(observer) = &polling.observer else { return };
        let now = Some((task.status.state, (polling.read_hold)(task).map(Into::into)));
        if self.reported != now {
            self.reported = now;
            observer(task);
        }
    }
}

impl Client {
    pub(super) fn reporter(&self) -> Reporter<'_> {
        Reporter { client: self, reported: None, delivered: Delivered::default() }
    }

    /// Polls until the task is over. `latest` is the task as it was seen a moment ago, if it was.
    pub(super) async fn poll(
        &self,
        id: &str,
        latest: Option<Task>,
        since: Instant,
        mut reporter: Reporter<'_>,
    ) -> Result<Task, Error> {
        self.poll_until(&|task| self.polling.is_over(task), id, latest, since, &mut reporter).await
    }

    /// Polls until the agent answers, as it does again after a restart.
    pub(super) async fn poll_once(
        &self,
        id: &str,
        latest: Option<Task>,
        since: Instant,
        reporter: &mut Reporter<'_>,
    ) -> Result<Task, Error> {
        self.poll_until(&|_| true, id, latest, since, reporter).await
    }

    async fn poll_until(
        &self,
        is_awaited: &(dyn Fn(&Task) -> bool + Sync),
        id: &str,
        mut latest: Option<Task>,
        since: Instant,
        reporter: &mut Reporter<'_>,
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
                        reporter.report(&task);
                        if is_awaited(&task) {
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
        Error::Status { status: 429 | 500.., .. }
        | Error::Rpc { code: code::INTERNAL | code::BUSY, .. } => true,
        // Not the agent's word, but that of a host or proxy where it has yet to start again.
        Error::Status { status: 404, .. } => !error.is_task_not_found(),
        _ => false,
    }
}
