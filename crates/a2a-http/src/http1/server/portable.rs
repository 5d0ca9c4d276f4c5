//! A server that needs nothing of the system.

mod request;
mod response;

use std::{io, pin::pin};

use http::{HeaderMap, Method, Request, Response, Version, header, request::Parts};
use meshling_runtime::time::timeout;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, split},
    sync::mpsc,
};

use self::request::{Framing, HeadError, RequestBody};
use super::Reuse;
use crate::{Body, BoxError};

const READ_BUFFER: usize = 32 * 1024;

/// Returns the stream if every exchange on it was whole.
pub(crate) async fn serve<S, F>(
    stream: S,
    reuse: Reuse,
    answer: impl Fn(Request<Body>) -> F,
) -> Result<S, BoxError>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>>,
{
    let (reader, mut writer) = split(stream);
    let mut reader = BufReader::with_capacity(READ_BUFFER, reader);
    loop {
        let (head, framing) =
            match timeout(reuse.head_timeout(), request::read_head(&mut reader)).await? {
                Ok(Some(request)) => request,
                Ok(None) => break,
                Err(HeadError::Cut(error)) => return Err(error.into()),
                Err(HeadError::Refused(status)) => {
                    let mut refusal = Response::new(Body::default());
                    *refusal.status_mut() = status;
                    response::write(&mut writer, refusal, &Method::GET, Version::HTTP_11, false)
                        .await?;
                    return Err(format!("a request was refused with {status}").into());
                }
            };
        if !exchange(&mut reader, &mut writer, head, framing, reuse, &answer).await? {
            break;
        }
    }
    Ok(reader.into_inner().unsplit(writer))
}

/// Returns whether another request may follow.
async fn exchange<F: Future<Output = Response<Body>>>(
    reader: &mut (impl AsyncBufRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
    head: Parts,
    framing: Framing,
    reuse: Reuse,
    answer: impl Fn(Request<Body>) -> F,
) -> Result<bool, BoxError> {
    let (method, version) = (head.method.clone(), head.version);
    let may_continue =
        reuse == Reuse::UntilIdle && version == Version::HTTP_11 && !closes(&head.headers);
    if framing != Framing::Length(0) && has_word(&head.headers, header::EXPECT, "100-continue") {
        writer.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
        writer.flush().await?;
    }
    let (chunks, received) = mpsc::channel(1);
    let request = Request::from_parts(head, Body::new(RequestBody { received, framing }));
    let mut answering = pin!(async {
        let response = answer(request).await;
        let continues = may_continue && !closes(response.headers());
        response::write(writer, response, &method, version, continues).await.map(|()| continues)
    });

    let read = tokio::select! {
        biased;
        read = request::read_body(reader, framing, &chunks) => read,
        // The rest of the body would be taken for the next request.
        answered = &mut answering => return answered.map(|_| false),
    };
    if let Err(error) = read {
        drop(chunks);
        return answering.await.and(Err(error.into()));
    }
    let caller_leaves = async {
        chunks.send(None).await.ok();
        match reader.fill_buf().await {
            Ok([]) => io::ErrorKind::UnexpectedEof.into(),
            Ok(_next_request) => std::future::pending().await,
            Err(error) => error,
        }
    };
    tokio::select! {
        biased;
        answered = answering => answered,
        error = caller_leaves => Err(error.into()),
    }
}

fn closes(headers: &HeaderMap) -> bool {
    has_word(headers, header::CONNECTION, "close")
}

fn has_word(headers: &HeaderMap, name: header::HeaderName, word: &str) -> bool {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| item.trim().eq_ignore_ascii_case(word))
}
