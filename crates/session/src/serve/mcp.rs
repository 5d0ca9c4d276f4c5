//! MCP streams from other members. The stream is authorized when it opens, and so is every
//! request on it, so a ban, an expiry or a new policy reaches streams that are already open.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, future::select};
use meshling_authz::{Action, Denial, Token};
use meshling_host::Stream;
use meshling_identity::PeerId;
use meshling_mcp_relay::{FramedTransport, Gate, Refusal, Step};
use meshling_runtime::time::{Instant, sleep};
use meshling_wire::{
    Service,
    frame::{self, Codec},
    names::{CATALOG_TARGET, MCP_PROTOCOL},
    pb::AuthResponse,
};
use rmcp::model::Extensions;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::codec::Framed;

use super::{Caller, Handler, Inbound, Served, catalog, http::describe, work::Work};
use crate::handshake::{read_hello, welcome};

/// What stands between a session's requests and its handler.
pub(super) enum SessionGate {
    Stream(RequestGate),
    /// Each request was authorized as it came in over HTTP.
    Authorized(Caller),
}

#[derive(Clone)]
pub(super) struct RequestGate {
    inbound: Arc<Inbound>,
    peer: PeerId,
    token: Token,
    target: String,
    served: Option<Arc<Served>>,
}

impl Inbound {
    pub(super) fn serve_mcp(self: &Arc<Self>) {
        let inbound = self.clone();
        self.host.handle(MCP_PROTOCOL, move |connection, stream| {
            inbound.clone().answer_mcp(connection.peer(), stream)
        });
    }

    async fn answer_mcp(self: Arc<Self>, peer: PeerId, mut stream: Stream) {
        let Some(hello) = read_hello(peer, &mut stream).await else { return };
        let (token, target) = (hello.biscuit.into(), hello.target_service);
        let mut gate = RequestGate { inbound: self.clone(), peer, token, target, served: None };
        let mut known = Extensions::new();
        let _permit = match gate.admit(Step::SetUp, &mut known).await {
            Ok(permit) => permit,
            Err(refusal) => {
                let (scope, error) = match refusal {
                    Refusal::Busy(limit) => ("limit", limit),
                    _ => ("unauthorized", "Authorization failed".into()),
                };
                self.metrics.refused_stream(scope, MCP_PROTOCOL);
                frame::write(&mut stream, &AuthResponse { error, ..Default::default() }).await.ok();
                return stream.finish().await;
            }
        };
        if frame::write(&mut stream, &welcome(&self.trust)).await.is_err() {
            return;
        }

        let limit = self.tuning.message_limit;
        let frames = Framed::new(stream, Codec::new(limit));
        if gate.target.is_empty() || gate.target == CATALOG_TARGET {
            let transport = FramedTransport::new(frames).with_message_limit(limit);
            return meshling_mcp_relay::serve(catalog::tools(self), transport, gate).await;
        }
        // A service that is not here gets what a Go node gives: a welcome, then a reset.
        let Ok(service) = gate.target.parse::<Service>() else { return };
        let Some(served) = self.services.get(service.kind(), service.name()) else { return };
        let Handler::Mcp(serve) = &served.handler else { return };
        gate.served = Some(served.clone());
        let ending = select(served.clone().drained().boxed(), gate.clone().lapsed().boxed());
        let transport = FramedTransport::new(frames.take_until(ending)).with_message_limit(limit);
        served
            .workload
            .sessions
            .track_future(serve(transport, SessionGate::Stream(gate), describe(peer, known.get())))
            .await;
    }
}

impl RequestGate {
    /// Returns once the caller may no longer hold the stream, on which it could still be told things.
    async fn lapsed(self) {
        loop {
            sleep(self.inbound.tuning.upkeep_period()).await;
            let decided =
                self.inbound.trust.authorize(&self.token, self.peer, Action::mcp(&self.target));
            if decided.await.is_err_and(|denial| !matches!(denial, Denial::Limit(_))) {
                return;
            }
        }
    }
}

impl Gate for SessionGate {
    type Pass = <RequestGate as Gate>::Pass;

    async fn admit(
        &self,
        step: Step<'_>,
        extensions: &mut Extensions,
    ) -> Result<Self::Pass, Refusal> {
        match self {
            Self::Stream(gate) => gate.admit(step, extensions).await,
            Self::Authorized(caller) => {
                extensions.insert(caller.clone());
                Ok(None)
            }
        }
    }
}

impl Gate for RequestGate {
    type Pass = Option<(OwnedSemaphorePermit, Option<Work>)>;

    async fn admit(
        &self,
        step: Step<'_>,
        extensions: &mut Extensions,
    ) -> Result<Self::Pass, Refusal> {
        let Inbound { limiter, metrics, trust, .. } = &*self.inbound;
        let since = Instant::now();
        // A caller at its limit of requests must still be able to cancel one.
        let permit = match step {
            Step::Aside => limiter.admit_aside(self.peer).map(|()| None),
            _ => limiter.admit_request(self.peer).map(Some),
        };
        let permit = permit.inspect_err(|_| metrics.turned_away("limit")).map_err(Refusal::Busy)?;
        let action = match step {
            Step::SetUp | Step::Aside => Action::mcp(&self.target),
            Step::Tool(tool) => Action::mcp(&self.target).with_tool(tool),
            _ => Action::mcp(&self.target).with_other_mcp_method(),
        };
        extensions.insert(
            trust.authorize(&self.token, self.peer, action).await.map_err(|_| Refusal::Denied)?,
        );

        let Some(permit) = permit else { return Ok(None) };
        let work = match &self.served {
            Some(served) if served.stopping.is_cancelled() => return Err(Refusal::Stopped),
            Some(served) => Some(served.begin(match step {
                Step::Tool(tool) => Some(self.inbound.report(served, tool, self.peer, since)),
                _ => None,
            })),
            None => None,
        };
        Ok(Some((permit, work)))
    }
}
