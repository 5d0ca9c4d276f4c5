//! A streamed answer.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream, stream::BoxStream};
use meshling_runtime::time::Instant;

use super::{
    Client,
    response::Results,
    sending::{HEALTHY_STREAM, MAX_RESUBSCRIPTIONS},
};
use crate::{BodyError, Error, Event, Task, delivered::Delivered};

/// The pieces of a streamed answer, as a [`Stream`] or through [`next`](Self::next). It ends when
/// the task has ended or needs the caller. If it is cut before that, what was missed is fetched
/// from the agent, and any failure to do so is an error.
#[must_use]
pub struct Events(BoxStream<'static, Result<Event, Error>>);

impl Events {
    /// The next piece. Dropping this future loses none.
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        self.0.next().await
    }

    pub(super) fn once(event: Event) -> Self {
        Self(stream::iter([Ok(event)]).boxed())
    }

    pub(super) fn new(client: Client, results: Results) -> Self {
        let reading = Reading {
            client,
            results,
            missed: VecDeque::new(),
            delivered: Delivered::default(),
            task_id: None,
            cuts: 0,
            opened_at: Instant::now(),
            is_whole: false,
        };
        Self(stream::unfold(Some(reading), async |reading| reading?.step().await).fuse().boxed())
    }
}

impl Stream for Events {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

struct Reading {
    client: Client,
    results: Results,
    missed: VecDeque<Event>,
    delivered: Delivered,
    task_id: Option<String>,
    cuts: u32,
    opened_at: Instant,
    /// Whether the stream may end here.
    is_whole: bool,
}

impl Reading {
    async fn step(mut self) -> Option<(Result<Event, Error>, Option<Self>)> {
        let event = match self.next().await.transpose()? {
            Ok(event) => event,
            Err(error) => return Some((Err(error), None)),
        };
        self.task_id = self.task_id.or_else(|| event.task_id().map(Into::into));
        self.delivered.note(&event);
        let is_last;
        (self.is_whole, is_last) = match &event {
            Event::Message(_) => (true, false),
            // A stream that answers a question may start from the task that still shows it.
            Event::Task(task) => (task.status.state.is_settled(), task.status.state.is_terminal()),
            Event::StatusUpdate(update) => {
                (update.status.state.is_settled(), update.status.state.is_settled())
            }
            Event::ArtifactUpdate(_) => (false, false),
        };
        Some((Ok(event), (!is_last).then_some(self)))
    }

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.missed.pop_front() {
                return Ok(Some(event));
            }
            let cause = match self.read().await {
                Ok(None) if !self.is_whole => {
                    BodyError::Cut("the stream ended before the task did".into()).into()
                }
                Ok(event) => return Ok(event),
                Err(cause) => cause,
            };
            let Some(task_id) = self.task_id.clone() else { return Err(cause) };
            if !matches!(cause, Error::Body(BodyError::Cut(_))) {
                return Err(Error::Unfinished { task_id, latest: None, cause: cause.into() });
            }
            let task = self.reconnect(&task_id).await?;
            self.missed = self.delivered.missed(&task).into();
        }
    }

    async fn read(&mut self) -> Result<Option<Event>, Error> {
        let result = self.client.bounded(async { self.results.next().await.transpose() }).await?;
        result.map(Event::from_result).transpose()
    }

    /// The task as it stands, with a new stream if the agent gives one.
    async fn reconnect(&mut self, task_id: &str) -> Result<Task, Error> {
        self.results = stream::empty().boxed();
        self.cuts = if self.opened_at.elapsed() < HEALTHY_STREAM { self.cuts + 1 } else { 1 };
        if self.cuts > MAX_RESUBSCRIPTIONS {
            return self.fetch_end(task_id).await;
        }
        let client = &self.client;
        let task = match client.resubscribe(task_id).await {
            Some((task, rest)) => {
                self.results = rest;
                task
            }
            // The empty stream then counts as another cut, by when the agent is back.
            None => client.poll_once(task_id, None, Instant::now(), &mut client.reporter()).await?,
        };
        self.opened_at = Instant::now();
        Ok(task)
    }

    async fn fetch_end(&mut self, task_id: &str) -> Result<Task, Error> {
        let task = self.client.wait(task_id).await?;
        if task.status.state.is_settled() {
            Ok(task)
        } else {
            Err(Error::bad_answer("its task's state is unknown"))
        }
    }
}
