//! The two tools with which a member tells others what it has announced.

use std::sync::Arc;

use meshling_wire::names::CATALOG_TOOL;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, object,
    },
    service::RequestContext,
};
use serde_json::{Value, json};

use super::{Inbound, Served};

const MESH_INFO: &str = "get_mesh_info";

pub(super) struct Catalog(pub(super) Arc<Inbound>);

impl Catalog {
    fn services(&self, kind: &str) -> Value {
        let announced = self.0.services.announced().into_iter();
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
}

impl ServerHandler for Catalog {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("meshling-catalog", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let by_type = json!({"type": "object", "properties": {"type": {"type": "string"}}});
        Ok(ListToolsResult::with_all_items(vec![
            Tool::new(
                CATALOG_TOOL,
                "Lists the services that this member publishes, optionally of one type.",
                object(by_type),
            ),
            Tool::new(MESH_INFO, "Gives this member's peer ID.", object(json!({"type": "object"}))),
        ]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer = match call.name.as_ref() {
            CATALOG_TOOL => self.services(
                call.arguments
                    .as_ref()
                    .and_then(|all| all.get("type")?.as_str())
                    .unwrap_or_default(),
            ),
            MESH_INFO => json!({"peer_id": self.0.host.peer_id()}),
            other => {
                return Err(ErrorData::invalid_params(format!("there is no tool {other:?}"), None));
            }
        };
        Ok(CallToolResult::success(vec![ContentBlock::text(answer.to_string())]).into())
    }
}
