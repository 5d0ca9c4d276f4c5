use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::StatusCode;
use http_body::{Frame, SizeHint};
use http_body_util::{
    BodyExt, Full, LengthLimitError, Limited, StreamBody, combinators::UnsyncBoxBody,
};
use meshling_runtime::{
    spawn,
    time::{Sleep, sleep, timeout},
};
use parking_lot::Mutex;

use crate::with_causes;

const ARRIVAL: Duration = Duration::from_mins(1);
const DISCARDING: Duration = Duration::from_secs(2);

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The body of a request or a response, handed over as it arrives. One that is cut short gives
/// an error, never an end.
#[derive(Default)]
pub struct Body(
    // The lock only makes it `Sync`, as reqwest demands.
    Mutex<UnsyncBoxBody<Bytes, BoxError>>,
);

impl Body {
    /// Wraps any other body.
    pub fn new(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self(Mutex::new(body.map_err(Into::into).boxed_unsync()))
    }

    /// A body that is sent chunk by chunk.
    pub fn from_stream<E: Into<BoxError> + 'static>(
        chunks: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self {
        Self::new(StreamBody::new(chunks.map_ok(Frame::data)))
    }

    /// Each chunk, as it arrives.
    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes, BodyError>> + Send + Unpin {
        self.into_data_stream().map_err(|error| BodyError::Cut(with_causes(&*error)))
    }

    /// The whole body, which may be at most `limit` bytes.
    pub async fn bytes(mut self, limit: usize) -> Result<Bytes, BodyError> {
        self.read_up_to(limit).await
    }

    async fn read_up_to(&mut self, limit: usize) -> Result<Bytes, BodyError> {
        if http_body::Body::size_hint(self).lower() > limit as u64 {
            return Err(BodyError::TooLarge(limit));
        }
        match Limited::new(self, limit).collect().await {
            Ok(collected) => Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge(limit)),
            Err(error) => Err(BodyError::Cut(with_causes(&*error))),
        }
    }

    /// The whole body of an inbound request, which has a minute to arrive and may be at most
    /// `limit` bytes. An error comes with the status to answer with.
    pub async fn received(mut self, limit: usize) -> Result<Bytes, (StatusCode, BodyError)> {
        match timeout(ARRIVAL, self.read_up_to(limit)).await {
            Ok(Ok(bytes)) => Ok(bytes),
            Ok(Err(error @ BodyError::TooLarge(_))) => {
                // Many clients read no response until they have sent everything.
                spawn(timeout(DISCARDING, self.into_stream().try_for_each(async |_| Ok(()))));
                Err((StatusCode::PAYLOAD_TOO_LARGE, error))
            }
            Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, error)),
            Err(_) => Err((
                StatusCode::REQUEST_TIMEOUT,
                BodyError::Cut(format!("it took over {ARRIVAL:?}")),
            )),
        }
    }

    /// Keeps `guard` until the body is dropped.
    #[must_use]
    pub fn holding(self, guard: impl Send + 'static) -> Self {
        // Unlike `map_frame`, this keeps the body's known length.
        Self::new(self.map_err(move |error| {
            let _held = &guard;
            error
        }))
    }

    pub(crate) fn with_patience(self, patience: Duration) -> Self {
        Self::new(Impatient { body: self, patience, waiting: None })
    }
}

/// A body that fails when a chunk is too long in coming.
struct Impatient {
    body: Body,
    patience: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for Impatient {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            self.waiting = None;
            return Poll::Ready(frame);
        }
        let patience = self.patience;
        ready!(self.waiting.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx));
        Poll::Ready(Some(Err(format!("nothing came for {patience:?}").into())))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(self.get_mut().0.get_mut()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::new(Full::new(bytes))
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// Why a body could not be read whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BodyError {
    /// It is longer than the limit that this holds.
    #[error("the body is over the limit of {0} bytes")]
    TooLarge(usize),
    /// It stopped before its end.
    #[error("the body was cut short: {0}")]
    Cut(String),
}
