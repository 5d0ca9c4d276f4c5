//! What a member can do in WebAssembly.

use meshling_mcp_relay::{FramedTransport, Functions, Gate};

/// A control plane does not allow that request from a page.
pub(crate) const REPORTS_CATALOG: bool = false;

/// What can serve MCP. rmcp's loop needs a tokio runtime, so only [`Functions`] can.
#[expect(unnameable_types, reason = "it only keeps one signature for both platforms")]
pub trait ServerHandler: Into<Functions> + Send + Sync + 'static {}

impl ServerHandler for Functions {}

pub(crate) async fn serve(
    handler: impl ServerHandler,
    transport: FramedTransport,
    gate: impl Gate,
) {
    meshling_mcp_relay::serve(handler.into(), transport, gate).await;
}
