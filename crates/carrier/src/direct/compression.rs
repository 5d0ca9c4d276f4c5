//! Responses that come compressed. reqwest could decode them, but its feature for that would change
//! every other client in the program.

use std::io;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use futures::{TryFutureExt, TryStreamExt};
use http::{Response, header};
use tokio::io::{AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::Body;

const CHUNK: usize = 32 * 1024;

/// Whoever reads the body limits its size, and so the limit is on what it expands to.
pub(super) fn decoded(mut response: Response<Body>) -> Response<Body> {
    let coding = response.headers().get(header::CONTENT_ENCODING);
    let is_gzip = match coding.map(|coding| coding.as_bytes().to_ascii_lowercase()).as_deref() {
        Some(b"gzip") => true,
        Some(b"deflate") => false,
        _ => return response,
    };
    response.headers_mut().remove(header::CONTENT_ENCODING);
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.map(|body| {
        let mut compressed = StreamReader::new(body.into_stream().map_err(io::Error::other));
        let chunks = async move {
            // A body that is empty, as that of a 202 is, was never compressed.
            let is_empty = compressed.fill_buf().await?.is_empty();
            let decoder: Box<dyn AsyncRead + Send + Unpin> = match (is_empty, is_gzip) {
                (true, _) => Box::new(compressed),
                (_, true) => {
                    let mut decoder = GzipDecoder::new(compressed);
                    decoder.multiple_members(true);
                    Box::new(decoder)
                }
                (_, false) => Box::new(ZlibDecoder::new(compressed)),
            };
            Ok::<_, io::Error>(ReaderStream::with_capacity(decoder, CHUNK))
        };
        Body::from_stream(chunks.try_flatten_stream())
    })
}
