//! MCP streams from other members. The stream is authorized when it opens, and so is every
//! request on it, so a ban, an expiry or a new policy reaches streams that are already open.

use std::sync::Arc;

use meshling_authz::{Action, Token};
use meshling_host::Stream;
use meshling_identity::PeerId;
use meshling_mcp_relay::{FramedTransport, Gate, MAX_MESSAGE, Refusal, Step};
use meshling_wire::{
    Service,
    frame::{self, Codec},
    names::{CATALOG_TARGET, MCP_PROTOCOL},
    pb::AuthResponse,
};
use rmcp::model::Extensions;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::codec::Framed;

use super::{Handler, Served, catalog::Catalog};
use crate::{handshake::read_hello, node::Node};

pub(super) struct RequestGate {
    node: Arc<Node>,
    peer: PeerId,
    token: Token,
    target: String,
}

impl Node {
    pub(super) fn serve_mcp(self: &Arc<Self>) {
        let node = self.clone();
        self.host.handle(MCP_PROTOCOL, move |connection, stream| {
            node.clone().answer_mcp(connection.peer(), stream)
        });
    }

    async fn answer_mcp(self: Arc<Self>, peer: PeerId, mut stream: Stream) {
        let Some(hello) = read_hello(peer, &mut stream).await else { return };
        let gate = RequestGate {
            node: self.clone(),
            peer,
            token: hello.biscuit.into(),
            target: hello.target_service,
        };
        let _place = match gate.admit(Step::SetUp, &mut Extensions::new()).await {
            Ok(place) => place,
            Err(refusal) => {
                let error = if let Refusal::Busy(limit) = refusal {
                    limit
                } else {
                    "Authorization failed".into()
                };
                frame::write(&mut stream, &AuthResponse { error, ..Default::default() }).await.ok();
                return stream.finish().await;
            }
        };
        if frame::write(&mut stream, &self.welcome()).await.is_err() {
            return;
        }

        let transport = FramedTransport::new(Framed::new(stream, Codec::new(MAX_MESSAGE)));
        if gate.target.is_empty() || gate.target == CATALOG_TARGET {
            return meshling_mcp_relay::serve(Catalog(self), transport, gate).await;
        }
        // A service that is not here gets what a Go node gives: a welcome, then a reset.
        let served = gate
            .target
            .parse()
            .ok()
            .and_then(|service: Service| self.services.get(service.kind(), service.name()));
        if let Some(Served { handler: Handler::Mcp(serve), stopped, .. }) = served.as_deref() {
            stopped.run_until_cancelled(serve(transport, gate)).await;
        }
    }
}

impl Gate for RequestGate {
    type Pass = OwnedSemaphorePermit;

    async fn admit(
        &self,
        step: Step<'_>,
        extensions: &mut Extensions,
    ) -> Result<Self::Pass, Refusal> {
        let place = self.node.limiter.admit_request(self.peer).map_err(Refusal::Busy)?;
        let action = match step {
            Step::SetUp => Action::mcp(&self.target),
            Step::Tool(tool) => Action::mcp(&self.target).with_tool(tool),
            _ => Action::mcp(&self.target).with_other_mcp_method(),
        };
        extensions.insert(
            self.node
                .trust
                .authorize(&self.token, self.peer, action)
                .await
                .map_err(|_| Refusal::Denied)?,
        );
        Ok(place)
    }
}
