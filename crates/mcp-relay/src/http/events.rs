//! Streams of events: those that answer a request, and the one on which a server speaks unasked.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use meshling_carrier::{Body, BodyError, sse};
use meshling_runtime::{
    spawn,
    time::{Instant, sleep, timeout},
};
use tokio::sync::oneshot;

use super::{
    Link,
    answer::{Sorted, broken, sort},
};
use crate::{
    Error,
    message::{Answer, Id, Received, read_body},
};

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
/// A connection is reused only once its response has ended, which is just after the answer.
const STREAM_END: Duration = Duration::from_millis(25);
const USUAL_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// As many as the official clients make, for the stream of a request.
const RESUME_ATTEMPTS: u32 = 2;
/// Some servers hold back the head of a stream until they have something to say.
const LISTENING_GRACE: Duration = Duration::from_millis(250);
/// For an event's own lines, around a message that is just within the limit.
const EVENT_FRAMING: usize = 1024;

pub(super) type Events = BoxStream<'static, Result<sse::Sse, BodyError>>;

struct Reader {
    events: Events,
    last_id: Option<HeaderValue>,
    retry: Duration,
}

impl Reader {
    fn new(events: Events) -> Self {
        Self { events, last_id: None, retry: USUAL_RETRY }
    }

    /// The messages of the next event that has any data.
    async fn next(&mut self) -> Result<Vec<Received>, BodyError> {
        loop {
            let ended = || BodyError::Cut("the stream ended before the answer".into());
            let event = self.events.next().await.ok_or_else(ended)??;
            self.last_id = event
                .id
                .filter(|id| !id.is_empty())
                .and_then(|id| id.parse().ok())
                .or(self.last_id.take());
            self.retry = event.retry.map_or(self.retry, Duration::from_millis).max(SHORTEST_RETRY);
            if let Some(data) = event.data.filter(|data| !data.trim().is_empty()) {
                return Ok(read_body(data.into()));
            }
        }
    }
}

/// Why a stream could not be opened.
enum Unopened {
    ForNow,
    ForGood,
}

impl Link {
    pub(super) async fn read_events(
        self: &Arc<Self>,
        id: &Id,
        body: Body,
    ) -> Result<Answer, Error> {
        let mut reader = Reader::new(self.events_of(body));
        loop {
            let messages = match reader.next().await {
                Ok(messages) => messages,
                // Reading on from the last event is not sending the request again.
                Err(BodyError::Cut(_)) if self.resume(&mut reader).await => continue,
                Err(BodyError::TooLarge(_)) => {
                    return Err(broken(BodyError::TooLarge(self.limit())));
                }
                Err(error) => return Err(broken(error)),
            };
            for received in messages {
                match sort(id, received) {
                    Sorted::Ours(answer) => {
                        self.finish(reader.events).await;
                        return answer;
                    }
                    Sorted::Other(other) => self.deliver_related(other, Some(id)).await,
                }
            }
        }
    }

    /// Follows the server's own stream until the session ends, if it has one.
    pub(super) async fn listen(self: Arc<Self>) {
        let (tried, first_try) = oneshot::channel::<()>();
        self.is_listening.store(true, Ordering::Relaxed);
        spawn(self.closed.clone().run_until_cancelled_owned(async move {
            self.follow_own_stream(tried).await;
        }));
        timeout(LISTENING_GRACE, first_try).await.ok();
    }

    async fn follow_own_stream(&self, tried: oneshot::Sender<()>) {
        let mut tried = Some(tried);
        let mut reader = Reader::new(futures::stream::empty().boxed());
        let mut pause = Duration::ZERO;
        while !self.forgotten.is_cancelled() {
            let opened = self.open_stream(reader.last_id.clone()).await;
            self.is_listening.store(opened.is_ok(), Ordering::Relaxed);
            drop(tried.take());
            match opened {
                Ok(events) => {
                    reader.events = events;
                    let since = Instant::now();
                    while let Ok(messages) = reader.next().await {
                        pause = Duration::ZERO;
                        for received in messages {
                            self.deliver(received).await;
                        }
                    }
                    pause = pause.saturating_sub(since.elapsed());
                }
                // The server may have dropped the event that we would go on from.
                Err(Unopened::ForGood) if reader.last_id.take().is_some() => {}
                Err(Unopened::ForGood) => return,
                Err(Unopened::ForNow) => {}
            }
            pause = (pause * 2).min(LONGEST_RETRY).max(reader.retry);
            sleep(pause).await;
        }
    }

    async fn resume(&self, reader: &mut Reader) -> bool {
        let attempts = if reader.last_id.is_some() { RESUME_ATTEMPTS } else { 0 };
        for _ in 0..attempts {
            sleep(reader.retry).await;
            match self.open_stream(reader.last_id.clone()).await {
                Ok(events) => {
                    reader.events = events;
                    return true;
                }
                Err(Unopened::ForNow) => {}
                Err(Unopened::ForGood) => break,
            }
        }
        false
    }

    async fn open_stream(&self, last_id: Option<HeaderValue>) -> Result<Events, Unopened> {
        let mut request = self.outbound(Method::GET);
        request.headers.insert(header::ACCEPT, sse::MEDIA_TYPE);
        request.headers.extend(last_id.map(|id| (LAST_EVENT_ID, id)));
        let response = self.send_http(request).await.map_err(|error| match error {
            Error::Carrier(error) if !error.is_lasting() => Unopened::ForNow,
            _ => Unopened::ForGood,
        })?;
        match response.status() {
            StatusCode::OK if sse::is_announced(response.headers()) => {
                Ok(self.events_of(response.into_body()))
            }
            // 409 is for a stream that the server does not yet know to be broken.
            StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => Err(Unopened::ForNow),
            StatusCode::NOT_IMPLEMENTED => Err(Unopened::ForGood),
            status if status.is_server_error() => Err(Unopened::ForNow),
            _ => Err(Unopened::ForGood),
        }
    }

    fn events_of(&self, body: Body) -> Events {
        sse::read(body, self.limit().saturating_add(EVENT_FRAMING)).boxed()
    }

    /// Waits for the stream's end, so that the next call finds its connection free, unless this
    /// server has shown that it would keep the caller waiting.
    async fn finish(self: &Arc<Self>, events: Events) {
        let link = self.clone();
        let drain = async move {
            let lingers = timeout(STREAM_END, events.count()).await.is_err();
            link.lingers.store(lingers, Ordering::Relaxed);
        };
        if self.lingers.load(Ordering::Relaxed) {
            spawn(drain);
        } else {
            drain.await;
        }
    }
}
