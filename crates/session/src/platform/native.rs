//! What can serve MCP: any rmcp handler.

pub(crate) use meshling_mcp_relay::serve;
pub(crate) use rmcp::ServerHandler;
