use std::{convert::Infallible, time::Duration};

use futures::FutureExt;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Reuse;
use crate::{Body, BoxError, http1::MAX_HEAD};

/// Returns the stream if every exchange on it was whole.
pub(crate) async fn serve<S, F>(
    stream: S,
    reuse: Reuse,
    answer: impl Fn(Request<Body>) -> F,
) -> Result<S, BoxError>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>> + Unpin,
{
    let service = service_fn(|request: Request<Incoming>| {
        answer(request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    let connection = builder(reuse.head_timeout())
        .keep_alive(reuse == Reuse::UntilIdle)
        .serve_connection(TokioIo::new(stream), service);
    Ok(connection.without_shutdown().await?.io.into_inner())
}

pub(crate) fn builder(head_timeout: Duration) -> Builder {
    let mut builder = Builder::new();
    builder.max_buf_size(MAX_HEAD).timer(TokioTimer::new()).header_read_timeout(head_timeout);
    builder
}
