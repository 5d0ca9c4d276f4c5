//! A streamed answer.

use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use serde_json::Value;
use sse_stream::SseStream;

use super::endpoint::MAX_ANSWER;
use crate::{Body, BodyError, Error, Event};

/// The pieces of a streamed answer, as a [`Stream`] or through [`next`](Self::next). It ends when
/// the task has ended or needs the caller. Any earlier end is an error.
#[must_use]
pub struct Events(BoxStream<'static, Result<Event, Error>>);

impl Events {
    /// The next piece. Dropping this future loses none.
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        self.0.next().await
    }

    pub(super) fn once(event: Event) -> Self {
        Self(futures::stream::iter([Ok(event)]).boxed())
    }

    pub(super) fn new(
        results: BoxStream<'static, Result<Value, Error>>,
        patience: Duration,
    ) -> Self {
        let reading = Reading { results, patience, task_id: None, is_whole: false };
        Self(
            futures::stream::unfold(Some(reading), async |reading| reading?.next().await)
                .fuse()
                .boxed(),
        )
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
    results: BoxStream<'static, Result<Value, Error>>,
    patience: Duration,
    task_id: Option<String>,
    /// Whether the stream may end here.
    is_whole: bool,
}

impl Reading {
    async fn next(mut self) -> Option<(Result<Event, Error>, Option<Self>)> {
        let event = match tokio::time::timeout(self.patience, self.results.next()).await {
            Ok(Some(result)) => result.and_then(Event::from_result),
            Ok(None) if self.is_whole => return None,
            Ok(None) => Err(BodyError::Cut("the stream ended before the task did".into()).into()),
            Err(_) => Err(Error::TimedOut(self.patience)),
        };
        let event = match (event, self.task_id.take()) {
            (Ok(event), known) => {
                self.task_id = known.or_else(|| event.task_id().map(Into::into));
                event
            }
            (Err(cause), Some(task_id)) => {
                return Some((Err(Error::Unfinished { task_id, cause: cause.into() }), None));
            }
            (Err(cause), None) => return Some((Err(cause), None)),
        };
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
}

/// The JSON of each server-sent event in `body`.
pub(super) fn parse(body: Body) -> impl Stream<Item = Result<Value, Error>> + Send {
    // The parser would buffer a line without end.
    let buffered = Arc::new(AtomicUsize::new(0));
    let since_last_event = buffered.clone();
    let chunks = body.into_stream().map(move |chunk| {
        let chunk = chunk?;
        let total = since_last_event.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len();
        if total > MAX_ANSWER { Err(BodyError::TooLarge(MAX_ANSWER)) } else { Ok(chunk) }
    });
    SseStream::from_bytes_stream(chunks).filter_map(move |event| {
        buffered.store(0, Ordering::Relaxed);
        std::future::ready(match event {
            Ok(event) => {
                let data = event.data.filter(|data| !data.trim().is_empty());
                data.map(|data| serde_json::from_str(&data).map_err(Error::bad_answer))
            }
            Err(sse_stream::Error::Body(cause)) => Some(Err(cause
                .downcast::<BodyError>()
                .map_or_else(Error::bad_answer, |cause| Error::Body(*cause)))),
            Err(other) => Some(Err(Error::bad_answer(other))),
        })
    })
}
