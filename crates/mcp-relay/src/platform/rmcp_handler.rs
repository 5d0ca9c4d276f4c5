//! Serving a user's own rmcp handler.

use std::{borrow::Cow, panic::AssertUnwindSafe};

use futures::{FutureExt, future::BoxFuture};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, Service, ServiceExt,
    model::{
        ClientNotification, ClientRequest, DiscoverRequestMethod, ProtocolVersion, ServerConfig,
        ServerResult,
    },
    service::{NotificationContext, RequestContext},
};

use crate::{
    FramedTransport, Gate, Step,
    gate::{STOPPED, unclear_call},
    invocation::turn_of,
    message::CALL,
};

/// Answers one session with `handler` until the caller ends it. Every request passes `gate` first.
pub async fn serve(handler: impl ServerHandler, transport: FramedTransport, gate: impl Gate) {
    run(Box::new(Gated { handler, gate }), transport).await;
}

/// Not generic, so that rmcp's loop is compiled once and not for each handler.
fn run(
    service: Box<dyn rmcp::service::DynService<RoleServer>>,
    transport: FramedTransport,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        match service.serve(transport).await {
            Ok(running) => drop(running.waiting().await),
            Err(error) => tracing::debug!(%error, "an MCP session did not start"),
        }
    })
}

struct Gated<H, G> {
    handler: H,
    gate: G,
}

impl<H: ServerHandler, G: Gate> Service<RoleServer> for Gated<H, G> {
    async fn handle_request(
        &self,
        request: ClientRequest,
        mut context: RequestContext<RoleServer>,
    ) -> Result<ServerResult, ErrorData> {
        let step = match &request {
            // Go's client probes with this, and falls back to `initialize` on this answer.
            ClientRequest::DiscoverRequest(_) => {
                return Err(ErrorData::method_not_found::<DiscoverRequestMethod>());
            }
            ClientRequest::CustomRequest(custom) if custom.method == CALL => {
                return Err(unclear_call());
            }
            ClientRequest::InitializeRequest(_)
            | ClientRequest::PingRequest(_)
            | ClientRequest::ListToolsRequest(_) => Step::SetUp,
            ClientRequest::CallToolRequest(call) => Step::Tool(&call.params.name),
            _ => Step::Other,
        };
        let _pass = self.gate.admit(step, &mut context.extensions).await?;
        // rmcp would let the caller wait for an answer that is never coming.
        let answer = turn_of(&context).scope(self.handler.handle_request(request, context));
        let answer = AssertUnwindSafe(answer).catch_unwind().await;
        match answer {
            // On this code, a caller would run the request again at another server.
            Ok(Err(error)) if error.code.0 == STOPPED => {
                Err(ErrorData::internal_error(error.message, error.data))
            }
            Ok(answer) => answer,
            Err(_) => Err(ErrorData::internal_error("the handler panicked", None)),
        }
    }

    async fn handle_notification(
        &self,
        notice: ClientNotification,
        mut context: NotificationContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        // A request without its ID must not slip past the check of what it asks for.
        if matches!(&notice, ClientNotification::CustomNotification(custom) if !custom.method.starts_with("notifications/"))
        {
            return Ok(());
        }
        match self.gate.admit(Step::Aside, &mut context.extensions).await {
            Ok(_pass) => self.handler.handle_notification(notice, context).await,
            Err(_) => Ok(()),
        }
    }

    fn get_info(&self) -> ServerConfig {
        ServerHandler::get_info(&self.handler)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        let versions = ServerHandler::supported_protocol_versions(&self.handler);
        versions
            .iter()
            .filter(|&version| *version <= ProtocolVersion::LATEST_WITH_INITIALIZE)
            .cloned()
            .collect()
    }
}
