//! A JSON string that is compared and written far more often than it has an escape.

use std::borrow::Cow;

use serde_json::Value;

use super::parse_leniently;

/// A member's name, as its sender wrote it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Name {
    written: Box<str>,
    has_escapes: bool,
}

impl Name {
    pub(super) fn new(name: &str) -> Self {
        let written = escaped(name);
        Self { has_escapes: written.len() != name.len(), written: written.into() }
    }

    /// `string` must be a JSON string, with its quotes.
    pub(super) fn from_json(string: &str) -> Self {
        let written = &string[1..string.len() - 1];
        Self { has_escapes: written.as_bytes().contains(&b'\\'), written: written.into() }
    }

    /// What stands between its quotes.
    pub(super) fn written(&self) -> &str {
        &self.written
    }

    pub(super) fn unescaped(&self) -> Cow<'_, str> {
        let written = self.written();
        match self.has_escapes {
            true => parse_leniently::<String>(&format!("\"{written}\"")).unwrap_or_default().into(),
            false => written.into(),
        }
    }

    pub(super) fn is(&self, name: &str) -> bool {
        if self.has_escapes { self.unescaped() == name } else { self.written() == name }
    }
}

/// `text` as it stands between the quotes of a JSON string.
pub(crate) fn escaped(text: &str) -> Cow<'_, str> {
    if !text.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        return text.into();
    }
    let string = Value::from(text).to_string();
    string[1..string.len() - 1].to_owned().into()
}
