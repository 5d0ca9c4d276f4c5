use rmcp::model::CallToolResult;
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;

/// What a tool answered. It serializes as MCP's `CallToolResult`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct ToolResult(CallToolResult);

impl ToolResult {
    /// The structured content as a `T`, or else the text read as JSON. A failure that the tool
    /// reports becomes [`Error::Tool`].
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if self.is_error() {
            return Err(Error::Tool(self.text()));
        }
        let parsed = match &self.0.structured_content {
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
        self.0.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str()))
    }

    /// Whether the tool reports a failure.
    pub fn is_error(&self) -> bool {
        self.0.is_error == Some(true)
    }

    /// The whole result, images and resources included.
    pub fn into_raw(self) -> CallToolResult {
        self.0
    }
}

impl From<CallToolResult> for ToolResult {
    fn from(result: CallToolResult) -> Self {
        Self(result)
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
