//! The toolbox as an rmcp handler. rmcp's types cannot hold everything, so the toolbox's own servers
//! do not use this.

use std::time::Duration;

use futures::StreamExt;
use meshling_mcp_relay::{Invocation, List, ToolResult};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
    },
    service::{NotificationContext, RequestContext, SubscriptionContext},
};

use crate::{Entry, Error, Toolbox};

/// rmcp does not tell a handler when its client has gone.
const LIVENESS_CHECK: Duration = Duration::from_secs(10);

impl Toolbox {
    /// Runs `notify` after each change, for as long as it succeeds.
    async fn announce_changes<F: Future<Output = bool>>(&self, notify: impl Fn() -> F) {
        let mut changes = self.changes(List::Tools);
        while changes.next().await.is_some() && notify().await {}
    }
}

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build(),
        )
        .with_server_info(Implementation::new("meshling", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mended = |entry: &Entry| entry.json().parse().unwrap_or_else(|_| entry.tool().clone());
        Ok(ListToolsResult::with_all_items(self.catalog().await.entries().map(mended).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let work =
            |invocation| self.call(&call.name, &call.arguments).within(invocation).into_future();
        let result = match Invocation::answer(context, work).await? {
            Ok(result) => result,
            Err(error @ Error::Unknown { .. }) => {
                return Err(ErrorData::invalid_params(error.to_string(), None));
            }
            Err(error) => ToolResult::failure(error.for_a_model()),
        };
        Ok(result.into_raw().into())
    }

    /// The toolbox itself sends no log messages, but a local function may.
    #[allow(deprecated, reason = "clients of MCP before 2026-07-28 still send it")]
    async fn set_level(
        &self,
        _: rmcp::model::SetLevelRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    async fn on_initialized(
        &self,
        NotificationContext { peer, .. }: NotificationContext<RoleServer>,
    ) {
        let toolbox = self.clone();
        tokio::spawn(async move {
            let gone = async {
                while !peer.is_transport_closed() {
                    tokio::time::sleep(LIVENESS_CHECK).await;
                }
            };
            tokio::select! {
                () = toolbox.announce_changes(|| async { peer.notify_tool_list_changed().await.is_ok() }) => {}
                () = gone => {}
            }
        });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let is_wanted = context.accepted().tools_list_changed == Some(true);
        let notify = || async { context.sink().notify_tool_list_changed().await.is_ok() };
        tokio::select! {
            () = self.announce_changes(notify), if is_wanted => {}
            () = context.cancelled() => {}
        }
        Ok(())
    }
}
