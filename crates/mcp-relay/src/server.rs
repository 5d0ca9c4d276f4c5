use std::{borrow::Cow, panic::AssertUnwindSafe};

use futures::FutureExt;

use rmcp::{
    ErrorData, RoleServer, ServerHandler, Service, ServiceExt,
    model::{
        ClientNotification, ClientRequest, DiscoverRequestMethod, ErrorCode, Extensions,
        ProtocolVersion, ServerConfig, ServerResult,
    },
    service::{NotificationContext, RequestContext},
};

use crate::FramedTransport;

/// The mesh's code for a request that the caller's token does not allow.
pub(crate) const DENIED: i32 = 1001;
/// Our own, for a caller that is over its limits.
pub(crate) const BUSY: i32 = 1429;

/// Answers one session with `handler` until the caller ends it. Every request passes `gate` first.
pub async fn serve(handler: impl ServerHandler, transport: FramedTransport, gate: impl Gate) {
    match (Gated { handler, gate }).serve(transport).await {
        Ok(running) => drop(running.waiting().await),
        Err(error) => tracing::debug!(%error, "an MCP session did not start"),
    }
}

/// Decides each request of a session. `()` lets them all through.
pub trait Gate: Send + Sync + 'static {
    /// Held until the request has been answered.
    type Pass: Send;

    /// Lets one request through, and may tell the handler about the caller in `extensions`.
    fn admit(
        &self,
        step: Step<'_>,
        extensions: &mut Extensions,
    ) -> impl Future<Output = Result<Self::Pass, Refusal>> + Send;
}

impl Gate for () {
    type Pass = ();

    async fn admit(&self, _: Step<'_>, _: &mut Extensions) -> Result<(), Refusal> {
        Ok(())
    }
}

/// What a request does, as far as a [`Gate`] cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step<'a> {
    /// `initialize`, `ping`, `tools/list` or a notification.
    SetUp,
    /// `tools/call`, with the very name that the handler will see.
    Tool(&'a str),
    /// Any other method.
    Other,
}

/// Why a [`Gate`] turned a request away. The session stays open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The caller may not do this. It is not told why.
    Denied,
    /// The caller is past the limit that this names.
    Busy(String),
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
            ClientRequest::CustomRequest(custom) if custom.method == "tools/call" => {
                return Err(ErrorData::invalid_params(
                    "tools/call needs one name, and arguments that are an object",
                    None,
                ));
            }
            ClientRequest::InitializeRequest(_)
            | ClientRequest::PingRequest(_)
            | ClientRequest::ListToolsRequest(_) => Step::SetUp,
            ClientRequest::CallToolRequest(call) => Step::Tool(&call.params.name),
            _ => Step::Other,
        };
        let _pass =
            self.gate.admit(step, &mut context.extensions).await.map_err(
                |refusal| match refusal {
                    Refusal::Denied => {
                        ErrorData::new(ErrorCode(DENIED), "task authorization denied", None)
                    }
                    Refusal::Busy(limit) => {
                        ErrorData::new(ErrorCode(BUSY), format!("too many requests: {limit}"), None)
                    }
                },
            )?;
        // rmcp would let the caller wait for an answer that is never coming.
        let answer =
            AssertUnwindSafe(self.handler.handle_request(request, context)).catch_unwind().await;
        answer.unwrap_or_else(|_| Err(ErrorData::internal_error("the handler panicked", None)))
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
        match self.gate.admit(Step::SetUp, &mut context.extensions).await {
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
