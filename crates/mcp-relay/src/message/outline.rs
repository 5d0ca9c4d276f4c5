//! Finding the ID of a message that is too long to keep, or is not JSON. The ID may come first or
//! last, and the payload may have members of the same name.

use rmcp::model::ErrorCode;

use super::{Id, Malformed};
use crate::{Json, Object};

const LONGEST_STRING: usize = 256;
const LONGEST_OUTLINE: usize = 4096;

/// The top level of an object, with `0` for whatever is nested in it.
#[derive(Default)]
pub(crate) struct Outline {
    kept: Vec<u8>,
    depth: usize,
    /// Where the string that is being read begins in `kept`.
    string_start: Option<usize>,
    is_escaped: bool,
}

impl Outline {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match (self.string_start, byte) {
                (Some(start), _) => self.feed_string(start, byte),
                (None, b'"') => {
                    self.string_start = Some(self.kept.len());
                    self.keep(byte);
                }
                (None, b'{' | b'[') => {
                    self.keep(if self.depth == 0 { byte } else { b'0' });
                    self.depth += 1;
                }
                (None, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (None, _) if byte.is_ascii_whitespace() => {}
                (None, _) => self.keep(byte),
            }
        }
    }

    pub(crate) fn into_too_long(self, size: usize, limit: usize) -> Malformed {
        let fault = format!("is {size} bytes, over the limit of {limit} for an MCP message");
        self.into_malformed(ErrorCode::INVALID_REQUEST, fault, true)
    }

    pub(super) fn into_malformed(
        self,
        code: ErrorCode,
        fault: String,
        needs_version: bool,
    ) -> Malformed {
        let members = self.members().filter(|all| !needs_version || all.get("jsonrpc").is_some());
        let members = members.unwrap_or_default();
        let has = |name| members.get(name).is_some();
        let id = members.get("id").and_then(Id::new);
        // Without its end, a request may have lost its method, and must not pass for an answer.
        let is_answer = !has("method") && !has("params");
        let (request, answers) = if is_answer { (None, id) } else { (id, None) };
        Malformed { request, answers, code, fault }
    }

    fn feed_string(&mut self, start: usize, byte: u8) {
        let closes = byte == b'"' && !self.is_escaped;
        self.is_escaped = byte == b'\\' && !self.is_escaped;
        if self.kept.len() - start < LONGEST_STRING {
            self.keep(byte);
        } else if closes {
            self.kept.truncate(start + 1);
            self.keep(byte);
        }
        if closes {
            self.string_start = None;
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.depth <= 1 && self.kept.len() < LONGEST_OUTLINE {
            self.kept.push(byte);
        }
    }

    /// As many of the first members as are whole.
    fn members(&self) -> Option<Object> {
        let kept = String::from_utf8_lossy(&self.kept);
        let ends = std::iter::once(kept.len()).chain(kept.rmatch_indices(',').map(|(at, _)| at));
        let mut closed = ends.take(16).map(|end| format!("{}}}", &kept[..end]));
        closed.find_map(|text| text.parse::<Json>().ok())?.to_object()
    }
}
