//! The HTML standard's parser of events, which no input can fail: it skips a field that it does not
//! know, and replaces bytes that are not UTF-8.

use super::Sse;
use crate::BodyError;

pub(super) struct Parser {
    limit: usize,
    /// The start of a line whose end has not come yet.
    line: Vec<u8>,
    event: Option<Sse>,
    /// The bytes since the last blank line.
    size: usize,
    is_first_line: bool,
    /// Whether the last byte was a `\r`, which a `\n` may still belong to.
    is_after_return: bool,
}

impl Parser {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            line: Vec::new(),
            event: None,
            size: 0,
            is_first_line: true,
            is_after_return: false,
        }
    }

    /// The events that `chunk` completes. Once one is too large, every chunk gives that error.
    pub(super) fn feed(&mut self, mut chunk: &[u8]) -> Vec<Result<Sse, BodyError>> {
        let mut events = Vec::new();
        while let Some(&first) = chunk.first() {
            if std::mem::take(&mut self.is_after_return) && first == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', chunk);
            let (text, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            self.size = self.size.saturating_add(text.len());
            if self.size > self.limit {
                events.push(Err(BodyError::TooLarge(self.limit)));
                break;
            }
            self.line.extend_from_slice(text);
            let Some((&line_end, rest)) = rest.split_first() else { break };
            self.is_after_return = line_end == b'\r';
            events.extend(self.end_line().map(Ok));
            chunk = rest;
        }
        events
    }

    fn end_line(&mut self) -> Option<Sse> {
        let line = std::mem::take(&mut self.line);
        let length = line.len();
        let line = String::from_utf8_lossy(&line);
        let is_first = std::mem::take(&mut self.is_first_line);
        let line = line.strip_prefix('\u{feff}').filter(|_| is_first).unwrap_or(&line);
        if line.is_empty() {
            self.size = 0;
            return self.event.take();
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" => match &mut self.event.get_or_insert_default().data {
                Some(data) => data.extend(["\n", value]),
                none => *none = Some(value.into()),
            },
            "event" => self.event.get_or_insert_default().event = Some(value.into()),
            "id" if !value.contains('\0') => {
                self.event.get_or_insert_default().id = Some(value.into())
            }
            "retry" => self.event.get_or_insert_default().retry = value.trim().parse().ok(),
            // Comments that keep a stream alive may go on for days with no blank line.
            _ => self.size -= length,
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::Parser;

    #[test]
    fn odd_lines_are_skipped_however_the_stream_is_cut_up() {
        let stream = b"\xef\xbb\xbfdata: a\r\ndata\r\nid: 1\r\nid: 2\r\n\r\n: hi\rx-new: 1\rretry: soon\rdata:\xe9\r\rdata: cut";
        for size in 1..stream.len() {
            let mut parser = Parser::new(100);
            let events = stream.chunks(size).flat_map(|chunk| parser.feed(chunk));
            let events: Vec<_> =
                events.map(|event| event.map(|event| (event.data, event.id))).collect();
            assert_eq!(
                events,
                [Ok((Some("a\n".into()), Some("2".into()))), Ok((Some("\u{fffd}".into()), None))]
            );
        }
    }

    #[test]
    fn the_limit_is_on_one_event() {
        let mut parser = Parser::new(10);
        assert!(parser.feed(&b": ping\ndata: 1234\n\n".repeat(9)).iter().all(Result::is_ok));
        assert!(parser.feed(b"data: 12\ndata: 34")[0].is_err());
    }
}
