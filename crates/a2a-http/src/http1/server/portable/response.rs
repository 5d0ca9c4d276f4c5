//! Writing a response, framed so that its reader can tell a cut from an end.

use futures::TryStreamExt;
use http::{HeaderValue, Method, Response, StatusCode, Version, header, response::Parts};
use http_body::Body as _;
use meshling_runtime::time::now;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::{Body, BoxError};

/// `method` and `version` are the request's. Unless the stream `continues`, the response says that it is the last.
pub(super) async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    response: Response<Body>,
    method: &Method,
    version: Version,
    continues: bool,
) -> Result<(), BoxError> {
    let (mut head, body) = response.into_parts();
    if head.status.is_informational() {
        return Err("a response cannot have a 1xx status".into());
    }
    let is_bare = matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let has_body = !is_bare && method != Method::HEAD;
    let length = body.size_hint().exact();
    let is_chunked = has_body && length.is_none() && version == Version::HTTP_11;
    if is_chunked {
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    } else if let Some(length) = length.filter(|&length| has_body || (!is_bare && length > 0)) {
        head.headers.entry(header::CONTENT_LENGTH).or_insert(length.into());
    }
    if !continues {
        head.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    head.headers.entry(header::DATE).or_insert(httpdate::fmt_http_date(now()).try_into()?);
    writer.write_all(&head_bytes(&head, version)).await?;

    let mut chunks = body.into_stream();
    let mut written = 0;
    loop {
        writer.flush().await?;
        let chunk = if has_body { chunks.try_next().await? } else { None };
        let Some(chunk) = chunk else { break };
        written += chunk.len() as u64;
        if length.is_some_and(|length| written > length) {
            return Err("a body is longer than it said".into());
        } else if !is_chunked {
            writer.write_all(&chunk).await?;
        } else if !chunk.is_empty() {
            let size = format!("{:X}\r\n", chunk.len());
            writer.write_all(&[size.as_bytes(), &chunk, b"\r\n"].concat()).await?;
        }
    }
    if is_chunked {
        writer.write_all(b"0\r\n\r\n").await?;
    } else if has_body && length.is_some_and(|length| written < length) {
        return Err("a body is shorter than it said".into());
    }
    Ok(writer.flush().await?)
}

fn head_bytes(head: &Parts, version: Version) -> Vec<u8> {
    let reason = head.status.canonical_reason().unwrap_or("<none>");
    let mut bytes = format!("{version:?} {} {reason}\r\n", head.status.as_str()).into_bytes();
    for (name, value) in &head.headers {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    bytes.extend(b"\r\n");
    bytes
}
