//! Reading a request. Whatever two parsers could frame differently is refused.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, StatusCode, Version, header, request::Parts};
use http_body::{Frame, SizeHint};
use httparse::Status;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    sync::mpsc,
};

use crate::http1::{MAX_HEAD, MAX_HEADERS};

const MALFORMED: HeadError = HeadError::Refused(StatusCode::BAD_REQUEST);
const TOO_LARGE: HeadError = HeadError::Refused(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
/// For the line before a chunk, and for all the trailers together.
const MAX_FRAMING: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Length(u64),
    Chunks,
}

pub(super) enum HeadError {
    Cut(io::Error),
    Refused(StatusCode),
}

/// Gives `None` if the stream ends before a request begins.
pub(super) async fn read_head(
    reader: &mut (impl AsyncBufRead + Unpin),
) -> Result<Option<(Parts, Framing)>, HeadError> {
    if reader.fill_buf().await.map_err(HeadError::Cut)?.is_empty() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    let mut has_begun = false;
    loop {
        let line = match read_line(reader, &mut bytes, MAX_HEAD).await {
            Ok(line) => line,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(TOO_LARGE),
            Err(error) => return Err(HeadError::Cut(error)),
        };
        let is_blank = matches!(line, b"\r\n" | b"\n");
        if is_blank && has_begun {
            let head = parse_head(&bytes)?;
            return framing_of(&head).map(|framing| Some((head, framing))).ok_or(MALFORMED);
        }
        has_begun |= !is_blank;
    }
}

fn parse_head(bytes: &[u8]) -> Result<Parts, HeadError> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(bytes) {
        Ok(Status::Complete(_)) => {}
        Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        _ => return Err(MALFORMED),
    }
    let mut request = Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default())
        .version(if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 });
    for header in parsed.headers {
        request = request.header(header.name, header.value);
    }
    Ok(request.body(()).map_err(|_| MALFORMED)?.into_parts().0)
}

fn framing_of(head: &Parts) -> Option<Framing> {
    let all =
        |name| head.headers.get_all(name).iter().map(|value| value.as_bytes()).collect::<Vec<_>>();
    match (&*all(header::TRANSFER_ENCODING), &*all(header::CONTENT_LENGTH)) {
        ([], []) => Some(Framing::Length(0)),
        ([], [length, repeats @ ..]) => {
            let is_plain = length.iter().all(u8::is_ascii_digit)
                && repeats.iter().all(|other| other == length);
            str::from_utf8(length).ok()?.parse().ok().filter(|_| is_plain).map(Framing::Length)
        }
        ([coding], []) if coding.eq_ignore_ascii_case(b"chunked") => {
            (head.version == Version::HTTP_11).then_some(Framing::Chunks)
        }
        _ => None,
    }
}

/// Gives the body to `chunks`, or once nobody reads those, passes over it.
pub(super) async fn read_body(
    reader: &mut (impl AsyncBufRead + Unpin),
    framing: Framing,
    chunks: &mpsc::Sender<Option<Bytes>>,
) -> io::Result<()> {
    if let Framing::Length(length) = framing {
        return pass_on(reader, length, chunks).await;
    }
    loop {
        let mut lines = Vec::new();
        let line = read_line(reader, &mut lines, MAX_FRAMING).await?;
        let has_size = line.first().is_some_and(u8::is_ascii_hexdigit);
        match httparse::parse_chunk_size(line) {
            Ok(Status::Complete((_, 0))) if has_size => {
                while read_line(reader, &mut lines, MAX_FRAMING).await? != b"\r\n" {}
                return Ok(());
            }
            Ok(Status::Complete((_, size))) if has_size => pass_on(reader, size, chunks).await?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        if read_line(reader, &mut lines, MAX_FRAMING).await? != b"\r\n" {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
}

async fn pass_on(
    reader: &mut (impl AsyncBufRead + Unpin),
    length: u64,
    chunks: &mpsc::Sender<Option<Bytes>>,
) -> io::Result<()> {
    let mut rest = reader.take(length);
    while rest.limit() > 0 {
        let chunk = Bytes::copy_from_slice(rest.fill_buf().await?);
        if chunk.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        rest.consume(chunk.len());
        chunks.send(Some(chunk)).await.ok();
    }
    Ok(())
}

/// Adds a line to `lines`, which may grow to `limit`, and returns it.
async fn read_line<'a>(
    reader: &mut (impl AsyncBufRead + Unpin),
    lines: &'a mut Vec<u8>,
    limit: usize,
) -> io::Result<&'a [u8]> {
    let start = lines.len();
    reader.take((limit - start) as u64).read_until(b'\n', lines).await?;
    match &lines[start..] {
        line @ [.., b'\n'] => Ok(line),
        _ if lines.len() == limit => Err(io::ErrorKind::InvalidData.into()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// It ends at a `None`. If the channel closes before that, the body was cut.
pub(super) struct RequestBody {
    pub(super) received: mpsc::Receiver<Option<Bytes>>,
    /// What is still to come.
    pub(super) framing: Framing,
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        self.received.poll_recv(cx).map(|received| match received {
            Some(Some(chunk)) => {
                if let Framing::Length(left) = &mut self.framing {
                    *left -= chunk.len() as u64;
                }
                Some(Ok(Frame::data(chunk)))
            }
            Some(None) => {
                self.framing = Framing::Length(0);
                None
            }
            None => Some(Err(io::ErrorKind::UnexpectedEof.into())),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.framing == Framing::Length(0)
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            Framing::Chunks => SizeHint::new(),
        }
    }
}
