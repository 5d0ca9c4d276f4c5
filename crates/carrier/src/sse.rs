//! Server-sent events.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, header};
pub use sse_stream::Sse;
use sse_stream::SseStream;

use crate::{Body, BodyError};

/// The media type of a stream of events.
pub const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("text/event-stream");
/// Proxies close a response that stays silent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Whether these headers announce a stream of events.
pub fn is_announced(headers: &HeaderMap) -> bool {
    let media_type = headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    media_type.is_some_and(|value| value.to_ascii_lowercase().starts_with(MEDIA_TYPE.as_bytes()))
}

/// The events in `body`, each of at most `limit` bytes.
pub fn read(body: Body, limit: usize) -> impl Stream<Item = Result<Sse, BodyError>> + Send {
    // The parser would buffer a line without end.
    let buffered = Arc::new(AtomicUsize::new(0));
    let since_last_event = buffered.clone();
    let chunks = body.into_stream().map(move |chunk| {
        let chunk = chunk?;
        let total = since_last_event.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len();
        if total > limit { Err(BodyError::TooLarge(limit)) } else { Ok(chunk) }
    });
    let events = SseStream::from_bytes_stream(chunks);
    events.inspect(move |_| buffered.store(0, Ordering::Relaxed)).map_err(|error| {
        let known = match &error {
            sse_stream::Error::Body(cause) => cause.downcast_ref().cloned(),
            _ => None,
        };
        known.unwrap_or_else(|| BodyError::Cut(format!("it is not a stream of events: {error}")))
    })
}

/// A response with one event for each of `lines`, which must hold no newline.
pub fn respond(lines: impl Stream<Item = String> + Send + 'static) -> Response<Body> {
    let chunks = stream::unfold(lines.boxed(), async |mut lines| {
        let chunk = match tokio::time::timeout(KEEP_ALIVE, lines.next()).await {
            Ok(line) => format!("data: {}\n\n", line?),
            Err(_) => ":\n\n".into(),
        };
        Some((Ok::<_, Infallible>(chunk.into()), lines))
    });
    let mut response = Response::new(Body::from_stream(chunks));
    response.headers_mut().insert(header::CONTENT_TYPE, MEDIA_TYPE);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
