//! What a member can do on a system.

pub(crate) use meshling_mcp_relay::serve;
pub(crate) use rmcp::ServerHandler;

pub(crate) const REPORTS_CATALOG: bool = true;
