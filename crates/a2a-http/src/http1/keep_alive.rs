//! One request after another on a stream, for a client that asks for that. It saves opening a stream,
//! which costs more than a small request does.

use std::{
    fmt,
    pin::{Pin, pin},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, header};
use http_body::{Body as _, Frame, SizeHint};
use hyper::{body::Incoming, client::conn::http1::SendRequest};
use meshling_carrier::{CarrierError, Outcome};
use meshling_runtime::{
    AbortOnDropHandle, spawn,
    time::{Instant, sleep, timeout},
};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    ClosesAfter, REQUEST_HEAD_TIMEOUT, begin, check_head, failure, frame, serve_with, server::Reuse,
};
use crate::Body;

const KEEP_ALIVE: &str = "keep-alive";
/// Far below the server's limit, so that no request meets a stream that is just being closed.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 128;
/// A longer request could still be on its way when its response has ended.
const MAX_REQUEST: u64 = 64 * 1024;

/// Answers one request, as [`serve`](super::serve) does, and further ones for as long as each says
/// `Connection: keep-alive` and succeeds.
pub async fn serve_with_keep_alive<S, F>(
    stream: S,
    answer: impl Fn(Request<Body>) -> F,
) -> Option<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>>,
{
    let has_begun = AtomicBool::new(false);
    let closes_after = |headers: &HeaderMap| -> ClosesAfter {
        has_begun.store(true, Ordering::Relaxed);
        match headers.get(header::CONNECTION).is_some_and(|asked| asked == KEEP_ALIVE) {
            true => |status| !status.is_success(),
            false => |_| true,
        }
    };
    let mut serving = pin!(serve_with(Reuse::UntilIdle, stream, closes_after, answer));
    match timeout(REQUEST_HEAD_TIMEOUT, &mut serving).await {
        Ok(served) => served,
        Err(_) if has_begun.load(Ordering::Relaxed) => serving.await,
        Err(_) => None,
    }
}

/// The streams to one server that are between two requests. Each is closed within two seconds.
#[derive(Clone, Default)]
pub struct IdleStreams(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// The most recently used comes last.
    streams: Vec<(ClientStream, Instant)>,
    is_swept: bool,
}

/// A client's end of a stream. Dropping it drops the stream without a shutdown.
pub struct ClientStream {
    pub(super) sender: SendRequest<Body>,
    pub(super) driver: AbortOnDropHandle<()>,
}

impl IdleStreams {
    /// Whether the stream of `request` could be used again. Any other is for [`send`](super::send).
    pub fn suits(request: &Request<Body>) -> bool {
        request.body().size_hint().exact().is_some_and(|length| length <= MAX_REQUEST)
    }

    /// One that is ready for a request.
    pub fn take(&self) -> Option<ClientStream> {
        let streams = &mut self.0.lock().streams;
        let (stream, since) =
            streams.remove(streams.iter().rposition(|(idle, _)| idle.sender.is_ready())?);
        (since.elapsed() < IDLE_LIMIT * 2).then_some(stream)
    }

    fn give_back(&self, stream: ClientStream) {
        let mut idle = self.0.lock();
        if idle.streams.len() == MAX_IDLE || stream.sender.is_closed() {
            return stream.close();
        }
        idle.streams.push((stream, Instant::now()));
        if !std::mem::replace(&mut idle.is_swept, true) {
            spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

async fn sweep(idle: Weak<Mutex<Idle>>) {
    loop {
        sleep(IDLE_LIMIT).await;
        let Some(idle) = idle.upgrade() else { return };
        let mut idle = idle.lock();
        let expired = idle.streams.partition_point(|(_, since)| since.elapsed() >= IDLE_LIMIT);
        idle.streams.drain(..expired).for_each(|(stream, _)| stream.close());
        if idle.streams.is_empty() {
            idle.is_swept = false;
            return;
        }
    }
}

impl ClientStream {
    /// Sends the first request on a new stream, as [`send`](Self::send) sends a later one.
    pub async fn start<S>(
        stream: S,
        mut request: Request<Body>,
        idle: &IdleStreams,
    ) -> Result<Response<Body>, CarrierError>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        frame(&mut request, KEEP_ALIVE);
        let (stream, response) = begin(stream, request).await?;
        Ok(stream.returning(response, idle))
    }

    /// Sends `request`, and returns once the head of the response is in. When its body has been read to
    /// the end, the stream goes to `idle`.
    pub async fn send(
        mut self,
        mut request: Request<Body>,
        idle: &IdleStreams,
    ) -> Result<Response<Body>, CarrierError> {
        frame(&mut request, KEEP_ALIVE);
        check_head(&request)?;
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(self.returning(response, idle)),
            Err(unsent) if unsent.message().is_some() => {
                Err(CarrierError::new(Outcome::NeverSent, unsent.into_error()))
            }
            Err(failed) => Err(failure(failed.error())),
        }
    }

    fn returning(self, response: Response<Incoming>, idle: &IdleStreams) -> Response<Body> {
        response.map(|body| {
            let has_ended = body.is_end_stream();
            let mut body = Returning { body, stream: Some(self), idle: idle.clone() };
            body.give_back_if(has_ended);
            Body::new(body)
        })
    }

    /// With no sender left, its task shuts the stream down and ends.
    fn close(self) {
        self.driver.detach();
    }
}

/// A response's body that gives its stream back once it has ended.
struct Returning {
    body: Incoming,
    stream: Option<ClientStream>,
    idle: IdleStreams,
}

impl Returning {
    fn give_back_if(&mut self, has_ended: bool) {
        if let Some(stream) = self.stream.take_if(|_| has_ended) {
            self.idle.give_back(stream);
        }
    }
}

impl http_body::Body for Returning {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let has_ended =
            frame.as_ref().is_none_or(|frame| frame.is_ok() && self.body.is_end_stream());
        self.give_back_if(has_ended);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl fmt::Debug for IdleStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IdleStreams").field(&self.0.lock().streams.len()).finish()
    }
}

impl fmt::Debug for ClientStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientStream").finish_non_exhaustive()
    }
}
