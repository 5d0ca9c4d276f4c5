//! Server-sent events.

mod parser;

use std::{convert::Infallible, time::Duration};

use futures::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, header};
use meshling_runtime::time::timeout;
pub use sse_stream::Sse;

use self::parser::Parser;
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
    let mut parser = Parser::new(limit);
    body.into_stream().flat_map(move |chunk| match chunk {
        Ok(chunk) => stream::iter(parser.feed(&chunk)),
        Err(error) => stream::iter(vec![Err(error)]),
    })
}

/// A response with one event for each of `lines`, which must hold no newline.
pub fn respond(lines: impl Stream<Item = String> + Send + 'static) -> Response<Body> {
    let chunks = stream::unfold(lines.boxed(), async |mut lines| {
        let chunk = match timeout(KEEP_ALIVE, lines.next()).await {
            Ok(line) => event(&line?),
            Err(_) => ":\n\n".into(),
        };
        Some((Ok::<_, Infallible>(chunk.into()), lines))
    });
    announced(Body::from_stream(chunks))
}

/// A response with one event for each of `lines`, in a body of known length. They must hold no newline.
pub fn respond_whole(lines: impl Iterator<Item = String>) -> Response<Body> {
    announced(lines.map(|line| event(&line)).collect::<String>().into())
}

fn event(line: &str) -> String {
    format!("data: {line}\n\n")
}

fn announced(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, MEDIA_TYPE);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
