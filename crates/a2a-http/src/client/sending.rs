//! Waiting for a message's answer on a stream, which gives it the moment that it is ready.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use meshling_runtime::{
    spawn,
    time::{Instant, timeout},
};

use super::{
    Client,
    operation::Operation,
    polling::Reporter,
    response::{Answer, Results},
};
use crate::{BodyError, Error, Event, Message, Reply, Task, TaskState};

/// After this many cuts in quick succession, the task is polled instead.
pub(super) const MAX_RESUBSCRIPTIONS: u32 = 3;
/// A cut after this long is a deploy or a proxy's timeout, of which a long task may see many.
pub(super) const HEALTHY_STREAM: Duration = Duration::from_secs(10);
/// How long a stream that should have ended is waited for.
const LINGER: Duration = Duration::from_secs(1);

impl Client {
    /// `None` means that nothing was done, and that the message must be sent plainly.
    pub(super) async fn send_by_stream(
        &self,
        message: &Message,
        since: Instant,
    ) -> Result<Option<Reply>, Error> {
        let endpoint = self.endpoint().await?;
        let Some(room) = self.streams().then(|| self.group.try_stream()).flatten() else {
            return Ok(None);
        };
        let mut results = match self.ask(self.streaming(message)).await {
            Ok(answer) => answer.into_results(),
            Err(error) if endpoint.has_refused_to_stream(&error) => return Ok(None),
            Err(error) => return Err(error),
        };

        let (mut reply, mut reporter, mut cuts) = (None, self.reporter(), 0);
        let limit = self.polling.limit;
        let task = loop {
            let opened_at = Instant::now();
            let reading = self.read_reply(&mut results, &mut reply, &mut reporter);
            let ended = timeout(limit.saturating_sub(since.elapsed()), reading).await;
            release(results, matches!(ended, Ok(Ok(()))));
            // Once there is a task it is the agent's, whatever has become of the stream.
            let task = match (reply.take(), ended) {
                (Some(Reply::Task(task)), Ok(Ok(()))) if task.status.state.is_settled() => {
                    break self.with_its_answer(task).await;
                }
                (Some(Reply::Task(task)), Ok(Err(error @ Error::Rpc { .. }))) => {
                    break self.unless_left_running(task, error).await?;
                }
                (Some(Reply::Task(task)), _) => task,
                (Some(message), _) => return Ok(Some(message)),
                (None, Ok(Ok(()))) => {
                    return Err(BodyError::Cut("the stream ended with no answer".into()).into());
                }
                (None, Ok(Err(error))) => return Err(error),
                (None, Err(_)) => return Err(Error::TimedOut(limit)),
            };

            let task = self.poll_once(&task.id.clone(), Some(task), since, &mut reporter).await?;
            cuts = if opened_at.elapsed() < HEALTHY_STREAM { cuts + 1 } else { 1 };
            if task.status.state.is_settled() || cuts > MAX_RESUBSCRIPTIONS {
                break task;
            }
            let subscribing =
                timeout(limit.saturating_sub(since.elapsed()), self.resubscribe(&task.id));
            let Ok(Some((snapshot, rest))) = subscribing.await else { break task };
            results = rest;
            reply = Some(Reply::Task(snapshot));
        };
        drop(room);
        Ok(Some(Reply::Task(self.finish(task, since, reporter).await?)))
    }

    /// Some agents stream only states, and leave the answer to be fetched.
    async fn with_its_answer(&self, task: Task) -> Task {
        let has_answer = !task.artifacts.is_empty() || task.status.message.is_some();
        if has_answer || task.status.state != TaskState::Completed {
            return task;
        }
        let fetched = self.get(&task.id).await.ok();
        fetched.filter(|fetched| fetched.status.state == TaskState::Completed).unwrap_or(task)
    }

    /// After `error` in its stream, an agent may never end the task, so that is not waited for.
    async fn unless_left_running(&self, task: Task, error: Error) -> Result<Task, Error> {
        match self.get(&task.id).await {
            Ok(fetched) if fetched.status.state.is_settled() && !fetched.text().is_empty() => {
                Ok(fetched)
            }
            fetched => Err(Error::Unfinished {
                task_id: task.id.clone(),
                latest: Some(Box::new(fetched.unwrap_or(task))),
                cause: error.into(),
            }),
        }
    }

    /// The task as it stands, and the events after that. A stream that does not start with the task
    /// is of no use, since it cannot show what was missed.
    pub(super) async fn resubscribe(&self, task_id: &str) -> Option<(Task, Results)> {
        let Ok(Answer::Events(Some(first), rest)) = self.ask(Operation::Subscribe(task_id)).await
        else {
            return None;
        };
        if let Ok(Event::Task(task)) = Event::from_result(first) {
            Some((task, rest))
        } else {
            None
        }
    }

    pub(super) fn streaming<'a>(&'a self, message: &'a Message) -> Operation<'a> {
        Operation::Stream { message, webhook: self.webhook.as_deref() }
    }

    /// Folds events into `reply`, until that is whole or the stream ends.
    async fn read_reply(
        &self,
        results: &mut Results,
        reply: &mut Option<Reply>,
        reporter: &mut Reporter<'_>,
    ) -> Result<(), Error> {
        if let Some(Reply::Task(task)) = reply {
            reporter.report(task);
            if task.status.state.is_settled() {
                return Ok(());
            }
        }
        let mut last_message = None;
        loop {
            let next = match reply {
                Some(Reply::Message(_)) => {
                    timeout(LINGER, results.next()).await.unwrap_or(None).transpose()
                }
                _ => self.bounded(async { results.next().await.transpose() }).await,
            };
            let Some(result) = next? else { break };
            let event = Event::from_result(result)?;
            last_message =
                if let Event::Message(message) = &event { Some(message.clone()) } else { None };
            // A stream that answers a question may start from the task that still shows it.
            let is_status_update = matches!(event, Event::StatusUpdate(_));
            let folded = event.folded_into(reply.take());
            let Reply::Task(task) = reply.insert(folded) else { continue };
            let state = task.status.state;
            if state.is_terminal() || (state.is_settled() && is_status_update) {
                return Ok(());
            }
            if !state.is_settled() {
                reporter.report(task);
            }
        }
        // The official servers let an agent answer a task with a message, and never end the task.
        if let (Some(Reply::Task(_)), Some(message)) = (&reply, last_message) {
            *reply = Some(Reply::Message(message));
        }
        Ok(())
    }
}

/// The end of a stream that `is_whole` is waited for, so that its connection can be used again.
fn release(mut results: Results, is_whole: bool) {
    if is_whole && results.next().now_or_never().is_none() {
        spawn(async move { timeout(LINGER, results.next()).await.is_ok() });
    }
}
