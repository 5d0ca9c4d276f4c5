//! One message to a line, as on stdio. No line ends the stream, whatever is in it.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use futures::{Stream, StreamExt};
use tokio::io::AsyncRead;
use tokio_util::codec::{Decoder, Encoder, FramedRead};

use crate::message::{Message, Outline, Received, read_frame};

/// The size of a pipe's buffer.
const READ_BUFFER: usize = 64 * 1024;

pub(crate) enum Line {
    Whole(Vec<u8>),
    TooLong { outline: Outline, size: usize, limit: usize },
}

/// The lines of `source`, until it ends or fails. Only `limit` bytes of one are ever kept.
pub(crate) fn read(source: impl AsyncRead, limit: usize) -> impl Stream<Item = Line> {
    let decoder = LineDecoder { limit, searched: 0, skipped: None };
    let lines = FramedRead::with_capacity(source, decoder, READ_BUFFER);
    lines.filter_map(|line| std::future::ready(line.ok()))
}

impl Line {
    /// Whether it may hold a message. Many servers print their logs where only messages belong.
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "it is for child processes"))]
    pub(crate) fn may_be_message(&self) -> bool {
        match self {
            Self::Whole(bytes) => memchr::memmem::find(bytes, br#""jsonrpc""#).is_some(),
            Self::TooLong { .. } => true,
        }
    }

    pub(crate) fn into_messages(self) -> Vec<Received> {
        match self {
            Self::Whole(bytes) if bytes.trim_ascii().is_empty() => Vec::new(),
            Self::Whole(bytes) => answer_after_noise(&bytes).unwrap_or_else(|| read_frame(bytes)),
            Self::TooLong { outline, size, limit } => vec![Err(outline.into_too_long(size, limit))],
        }
    }
}

/// Output with no line end, such as "working...", runs into the next message. Only a whole answer
/// is taken from such a line, since a log of what the server has read looks the same.
fn answer_after_noise(line: &[u8]) -> Option<Vec<Received>> {
    let start = memchr::memchr(b'{', line)?;
    if matches!(line[..start].trim_ascii(), b"" | b"[" | b"\xef\xbb\xbf") {
        return None;
    }
    let rest = read_frame(line[start..].to_vec());
    matches!(rest[..], [Ok(Message::Response { .. })]).then_some(rest)
}

struct LineDecoder {
    limit: usize,
    /// How much of the buffer is known to have no line end.
    searched: usize,
    /// What has been dropped of a line that is too long.
    skipped: Option<(Outline, usize)>,
}

impl LineDecoder {
    fn take(&mut self, buffer: &mut BytesMut, length: usize) -> Line {
        self.searched = 0;
        let text = &buffer[..length];
        let line = match self.skipped.take() {
            None if text.trim_ascii_end().len() <= self.limit => Line::Whole(text.to_vec()),
            skipped => {
                let (mut outline, size) = skipped.unwrap_or_default();
                outline.feed(text);
                Line::TooLong { outline, size: size + length, limit: self.limit }
            }
        };
        buffer.advance(buffer.len().min(length + 1));
        line
    }
}

impl Decoder for LineDecoder {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        if let Some(offset) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            return Ok(Some(self.take(buffer, self.searched + offset)));
        }
        if self.skipped.is_some() || buffer.len() > self.limit.saturating_add("\r".len()) {
            let (outline, size) = self.skipped.get_or_insert_default();
            outline.feed(buffer);
            *size += buffer.len();
            buffer.clear();
        }
        self.searched = buffer.len();
        buffer.reserve(READ_BUFFER / 2);
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        let line = self.decode(buffer)?;
        let has_rest = line.is_none() && (!buffer.is_empty() || self.skipped.is_some());
        Ok(if has_rest { Some(self.take(buffer, buffer.len())) } else { line })
    }
}

pub(crate) struct LineEncoder;

impl Encoder<Bytes> for LineEncoder {
    type Error = io::Error;

    fn encode(&mut self, frame: Bytes, buffer: &mut BytesMut) -> io::Result<()> {
        buffer.reserve(frame.len() + 1);
        buffer.extend_from_slice(&frame);
        buffer.extend_from_slice(b"\n");
        Ok(())
    }
}
