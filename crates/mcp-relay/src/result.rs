use rmcp::model::{CallToolResult, ContentBlock};
use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;

use crate::Error;

/// What a tool answered. It serializes as MCP's `CallToolResult`.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    known: CallToolResult,
    /// As it came, with the members and kinds of content that this version does not know.
    whole: Option<Value>,
}

impl ToolResult {
    /// An answer that is one text.
    pub fn success(text: impl ToString) -> Self {
        CallToolResult::success(vec![ContentBlock::text(text.to_string())]).into()
    }

    /// A failure for the caller, or its model, to read.
    pub fn failure(reason: impl ToString) -> Self {
        CallToolResult::error(vec![ContentBlock::text(reason.to_string())]).into()
    }
    /// The structured content as a `T`, or else the text read as JSON. A failure that the tool
    /// reports becomes [`Error::Tool`].
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if self.is_error() {
            return Err(Error::Tool(self.text()));
        }
        let parsed = match &self.known.structured_content {
            Some(content) => T::deserialize(content),
            None => serde_json::from_str(&self.text()),
        };
        parsed.map_err(|error| {
            Error::BadAnswer(format!("it is not a {}: {error}", std::any::type_name::<T>()))
        })
    }

    /// Every text block, joined by newlines.
    pub fn text(&self) -> String {
        self.texts().collect::<Vec<_>>().join("\n")
    }

    /// Each text block.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.known.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str()))
    }

    /// Whether the tool reports a failure.
    pub fn is_error(&self) -> bool {
        self.known.is_error == Some(true)
    }

    /// The whole result, images and resources included.
    pub fn into_raw(self) -> CallToolResult {
        self.known
    }

    pub(crate) fn from_json(whole: Value) -> Result<Self, Error> {
        let (blocks, structured) = (whole["content"].as_array(), whole.get("structuredContent"));
        if blocks.is_none() && structured.is_none() {
            return Err(Error::BadAnswer("it is not a tool's result".into()));
        }
        let blocks =
            blocks.into_iter().flatten().filter_map(|block| ContentBlock::deserialize(block).ok());
        let mut known = CallToolResult::success(blocks.collect());
        known.structured_content = structured.filter(|content| !content.is_null()).cloned();
        known.is_error = whole["isError"].as_bool();
        known.meta = Deserialize::deserialize(&whole["_meta"]).unwrap_or_default();
        Ok(Self { known, whole: Some(whole) })
    }
}

impl Serialize for ToolResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.whole {
            Some(whole) => whole.serialize(serializer),
            None => self.known.serialize(serializer),
        }
    }
}

impl From<CallToolResult> for ToolResult {
    fn from(result: CallToolResult) -> Self {
        Self { known: result, whole: None }
    }
}

/// How far a running tool has got.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The work done so far, in the server's own unit.
    pub done: f64,
    /// All of the work, if the server knows.
    pub total: Option<f64>,
    /// What the tool is doing.
    pub message: Option<String>,
}

impl Progress {
    /// This much is done, of an unknown total.
    pub fn new(done: impl Into<f64>) -> Self {
        Self { done: done.into(), total: None, message: None }
    }

    /// The same, out of `total`.
    #[must_use]
    pub fn of(self, total: impl Into<f64>) -> Self {
        Self { total: Some(total.into()), ..self }
    }

    /// The same, saying what the tool is doing.
    #[must_use]
    pub fn saying(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }
}
