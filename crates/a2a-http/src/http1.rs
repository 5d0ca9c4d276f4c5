//! HTTP/1.1 on one byte stream.

mod keep_alive;
mod late_end;
pub(crate) mod server;

use std::{io, time::Duration};

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use meshling_carrier::{CarrierError, Outcome, headers::remove_hop_by_hop, with_causes};
use meshling_runtime::{AbortOnDropHandle, spawn};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

pub use self::keep_alive::{ClientStream, IdleStreams, serve_with_keep_alive};
use self::{late_end::LateEnd, server::Reuse};
use crate::Body;

const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// Room for a 64 KiB token in base64, and ordinary headers beside it.
const MAX_HEAD: usize = 128 * 1024;
/// Hyper's own limit.
const MAX_HEADERS: usize = 100;

/// Whether a stream is closed after a response with this status.
type ClosesAfter = fn(StatusCode) -> bool;

/// Sends `request`, and returns once the head of the response is in. Dropping this future, or an
/// unfinished response body, drops the stream without a shutdown.
pub async fn send<S>(stream: S, mut request: Request<Body>) -> Result<Response<Body>, CarrierError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    frame(&mut request, "close");
    let (ClientStream { driver, .. }, response) = begin(stream, request).await?;
    Ok(response.map(|body| Body::new(body).holding(driver)))
}

async fn begin<S>(
    stream: S,
    request: Request<Body>,
) -> Result<(ClientStream, Response<Incoming>), CarrierError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    check_head(&request)?;
    let handshake = hyper::client::conn::http1::Builder::new()
        .max_buf_size(MAX_HEAD)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) =
        handshake.await.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?;
    // Queued before the connection runs, which would otherwise take early bytes for a fault.
    let response = sender.send_request(request);
    let driver = AbortOnDropHandle::new(spawn(async move {
        if let Ok(parts) = connection.without_shutdown().await {
            parts.io.into_inner().shutdown().await.ok();
        }
    }));
    let response = response.await.map_err(|error| failure(&error))?;
    Ok((ClientStream { sender, driver }, response))
}

/// Reads one request and writes what `answer` makes of it. If the exchange was whole, this
/// returns the stream, which the caller should shut down.
pub async fn serve<S, F>(stream: S, answer: impl Fn(Request<Body>) -> F) -> Option<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>>,
{
    serve_with(Reuse::Never, stream, |_| |_| false, answer).await
}

/// Answers one request after another, until the caller ends the stream or leaves it idle.
pub async fn serve_many<S, F>(stream: S, answer: impl Fn(Request<Body>) -> F) -> Option<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>>,
{
    serve_with(Reuse::UntilIdle, stream, |_| |_| false, answer).await
}

async fn serve_with<S, F>(
    reuse: Reuse,
    stream: S,
    closes_after: impl Fn(&HeaderMap) -> ClosesAfter,
    answer: impl Fn(Request<Body>) -> F,
) -> Option<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>>,
{
    let framed_answer = |request: Request<Body>| {
        let is_head = request.method() == Method::HEAD;
        let closes_after = closes_after(request.headers());
        let response = answer(request);
        Box::pin(async move {
            let mut response = response.await;
            remove_hop_by_hop(response.headers_mut());
            if closes_after(response.status()) {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            *response.version_mut() = Version::HTTP_11;
            // The body's own length frames it, except where the header describes an absent one.
            if !is_head && response.status() != StatusCode::NOT_MODIFIED {
                response.headers_mut().remove(header::CONTENT_LENGTH);
            }
            response
        })
    };
    let served = server::serve(LateEnd::new(stream), reuse, framed_answer).await;
    served
        .inspect_err(|error| tracing::debug!(%error, "an HTTP exchange broke off"))
        .ok()
        .map(|late| late.stream)
}

/// A short plain-text response.
pub fn text_response(status: StatusCode, text: &str) -> Response<Body> {
    response(status, "text/plain; charset=utf-8", format!("{text}\n").into())
}

pub(crate) fn json_response(json: String) -> Response<Body> {
    response(StatusCode::OK, "application/json", json.into())
}

/// For a request that its receiver would hang up on, which would leave its outcome unknown.
pub(crate) fn too_large(what: &str, limit: &str) -> CarrierError {
    CarrierError::new(Outcome::NeverSent, format!("{what} is over the limit of {limit}")).lasting()
}

fn response(status: StatusCode, media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// Always by length or by chunks, so that the other side can tell a cut from an end.
fn frame(request: &mut Request<Body>, connection: &'static str) {
    *request.version_mut() = Version::HTTP_11;
    let length = request.body().size_hint().exact();
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(header::CONNECTION, HeaderValue::from_static(connection));
    match length {
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
}

/// A provider would at best answer 431, which names no limit.
fn check_head(request: &Request<Body>) -> Result<(), CarrierError> {
    let (target, headers) = (request.uri().path_and_query(), request.headers());
    let lines = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    let size = target.map_or(0, |target| target.as_str().len()) + lines.sum::<usize>();
    if size > MAX_HEAD || headers.len() > MAX_HEADERS {
        let limit = format!("{} KiB and {MAX_HEADERS} headers", MAX_HEAD / 1024);
        return Err(too_large("the head of the request", &limit));
    }
    Ok(())
}

fn failure(error: &hyper::Error) -> CarrierError {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::Unsupported) {
        return CarrierError::new(Outcome::Refused, "the peer does not accept HTTP requests");
    }
    CarrierError::new(
        Outcome::MayHaveRun,
        format!("outcome unknown: no response came: {}", with_causes(error)),
    )
}
