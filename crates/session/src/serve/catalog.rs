//! The two tools with which a member tells others what it has announced.

use std::sync::Arc;

use meshling_mcp_relay::{Functions, ToolResult};
use meshling_wire::names::CATALOG_TOOL;
use rmcp::model::{Tool, object};
use serde_json::{Value, json};

use super::{Inbound, Served};

pub(super) fn tools(inbound: Arc<Inbound>) -> Functions {
    let list = Tool::new(
        CATALOG_TOOL,
        "Lists the services that this member publishes, optionally of one type.",
        object(json!({"type": "object", "properties": {"type": {"type": "string"}}})),
    );
    let info = Tool::new(
        "get_mesh_info",
        "Gives this member's peer ID.",
        object(json!({"type": "object"})),
    );
    let peer_id = inbound.host.peer_id();
    Functions::new()
        .defined_tool(list, async move |arguments: Value, _| {
            let kind = arguments["type"].as_str().unwrap_or_default();
            Ok(ToolResult::success(services(&inbound, kind)))
        })
        .defined_tool(info, async move |_, _| Ok(ToolResult::success(json!({"peer_id": peer_id}))))
}

fn services(inbound: &Inbound, kind: &str) -> Value {
    let announced = inbound.services.announced().into_iter();
    let wanted = announced.filter(|served| {
        kind.is_empty() || kind.eq_ignore_ascii_case(served.service.kind().as_str())
    });
    wanted
        .map(|served| {
            let Served { service, description, .. } = &*served;
            let mut entry = json!({"type": service.kind() as u8, "name": service.name()});
            if !description.is_empty() {
                entry["description"] = description.as_str().into();
            }
            entry
        })
        .collect()
}
