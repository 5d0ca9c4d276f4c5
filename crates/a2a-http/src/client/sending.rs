//! Waiting for a message's answer on a stream, which gives it the moment that it is ready.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::{Client, endpoint::Results, operation::Operation, polling::Reporter};
use crate::{BodyError, Error, Event, Message, Reply};

/// How long the end of a stream is waited for after its last event, so that its connection can be
/// used again.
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

        let (mut reply, mut reporter) = (None, self.reporter());
        let limit = self.polling.limit;
        let reading = self.read_reply(&mut results, &mut reply, &mut reporter);
        let ended = timeout(limit.saturating_sub(since.elapsed()), reading).await;
        if matches!(ended, Ok(Ok(()))) && results.next().now_or_never().is_none() {
            tokio::spawn(async move { timeout(LINGER, results.next()).await.is_ok() });
        } else {
            drop(results);
        }
        drop(room);

        let task = match (reply, ended) {
            (Some(Reply::Task(task)), Ok(Ok(()))) => self.finish(task, since, reporter).await?,
            // The task is the agent's now, whatever has become of the stream.
            (Some(Reply::Task(task)), _) => {
                self.poll(&task.id.clone(), Some(task), since, reporter).await?
            }
            (Some(message), _) => return Ok(Some(message)),
            (None, Ok(Ok(()))) => {
                return Err(BodyError::Cut("the stream ended with no answer".into()).into());
            }
            (None, Ok(Err(error))) => return Err(error),
            (None, Err(_)) => return Err(Error::TimedOut(limit)),
        };
        Ok(Some(Reply::Task(task)))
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
        while let Some(result) = self.bounded(async { results.next().await.transpose() }).await? {
            let event = Event::from_result(result)?;
            // A stream that answers a question may start from the task that still shows it.
            let is_status_update = matches!(event, Event::StatusUpdate(_));
            let folded = event.folded_into(reply.take());
            let Reply::Task(task) = reply.insert(folded) else { break };
            let state = task.status.state;
            if state.is_terminal() || (state.is_settled() && is_status_update) {
                break;
            }
            if !state.is_settled() {
                reporter.report(task);
            }
        }
        Ok(())
    }
}
