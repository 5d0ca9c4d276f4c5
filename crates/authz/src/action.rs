use std::fmt;

use meshling_wire::{
    ServiceType,
    names::{CATALOG_TARGET, HTTP_PROTOCOL, MCP_PROTOCOL},
};

use crate::Denial;

/// The type under which an empty target is authorized, with the protocol as its name.
const PROTOCOL_NAMESPACE: &str = "mesh:system";

/// What a caller asks to do, as the wire carried it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Action {
    protocol: String,
    target: String,
    pub(crate) http: Option<HttpLine>,
    pub(crate) mcp: McpStep,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HttpLine {
    pub(crate) method: String,
    pub(crate) path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum McpStep {
    Unnamed,
    SetUp,
    Tool(String),
    OtherMethod,
}

impl Action {
    /// Opening a stream of any protocol to `target`: `<type>://<name>`, or empty for the
    /// protocol itself.
    pub fn new(protocol: &str, target: &str) -> Self {
        Self { protocol: protocol.into(), target: target.into(), http: None, mcp: McpStep::Unnamed }
    }

    /// Opening an MCP stream to `target`, and what sets one up: `initialize`, `ping` and
    /// `tools/list`.
    pub fn mcp(target: &str) -> Self {
        Self::new(MCP_PROTOCOL, target)
    }

    /// An HTTP request to `target`. The path is the one its backend sees, without the query.
    pub fn http(target: &str, method: &str, path: &str) -> Self {
        Self::new(HTTP_PROTOCOL, target).with_request_line(method, path)
    }

    /// This action, carrying an HTTP method and path.
    pub fn with_request_line(self, method: &str, path: &str) -> Self {
        Self { http: Some(HttpLine { method: method.into(), path: path.into() }), ..self }
    }

    /// This HTTP request, as one that sets up an MCP session. A task that names tools allows it.
    pub fn with_mcp_set_up(self) -> Self {
        Self { mcp: McpStep::SetUp, ..self }
    }

    /// This action, as a call of one MCP tool.
    pub fn with_tool(self, tool: &str) -> Self {
        Self { mcp: McpStep::Tool(tool.into()), ..self }
    }

    /// This action, with an MCP method that neither sets the stream up nor calls a tool.
    pub fn with_other_mcp_method(self) -> Self {
        Self { mcp: McpStep::OtherMethod, ..self }
    }

    /// The type and name that grants are matched against.
    pub(crate) fn service(&self) -> Result<(&str, &str), Denial> {
        let is_catalog = self.target == CATALOG_TARGET && self.protocol == MCP_PROTOCOL;
        match self.target.split_once("://") {
            Some((kind, name))
                if is_catalog || (kind.parse::<ServiceType>().is_ok() && !name.is_empty()) =>
            {
                Ok((kind, name))
            }
            None if self.target.is_empty() => Ok((PROTOCOL_NAMESPACE, &self.protocol)),
            _ => Err(Denial::InvalidTarget(self.target.clone())),
        }
    }

    /// The bytes of text in it.
    pub(crate) fn size(&self) -> usize {
        let line = self.http.as_ref().map_or(0, |line| line.method.len() + line.path.len());
        let tool = if let McpStep::Tool(tool) = &self.mcp { tool.len() } else { 0 };
        self.protocol.len() + self.target.len() + line + tool
    }

    pub(crate) fn sets_up_mcp(&self) -> bool {
        self.mcp == McpStep::SetUp
            || (self.mcp == McpStep::Unnamed
                && self.http.is_none()
                && self.protocol == MCP_PROTOCOL)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let McpStep::Tool(tool) = &self.mcp {
            write!(f, "the tool {tool:?} of ")?;
        } else if self.mcp == McpStep::OtherMethod {
            write!(f, "resources, prompts and the other methods of ")?;
        } else if let Some(HttpLine { method, path }) = &self.http {
            write!(f, "{} {} on ", method.escape_debug(), path.escape_debug())?;
        }
        let target = if self.target.is_empty() { &self.protocol } else { &self.target };
        write!(f, "{}", target.escape_debug())
    }
}
