//! HTTP requests that routers bring from outside the mesh.

use std::sync::{Arc, atomic::Ordering};

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use meshling_a2a_http::{Body, Requester, http1};
use meshling_authz::AllowList;
use meshling_host::{Connection, Stream};
use meshling_identity::PeerId;
use meshling_runtime::time::Instant;
use meshling_wire::{
    ServiceType,
    names::{self, INGRESS_PROTOCOL, ROUTER_ROLE},
    path::Route,
    pb::{self, IngressAuthMode},
};

use super::{
    Inbound,
    http::{Claim, NOT_FOUND, Refusal, describe, is_card, read_head},
};
use crate::{Error, headers::remove_untrusted_headers};

/// How routers let callers from outside the mesh reach a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ingress(Option<AllowList>);

impl Ingress {
    /// Each request needs a task token or a delegated one as its bearer token, and the policy
    /// decides as it does for a member. Only an agent's card is open to all.
    pub fn edge() -> Self {
        Self(Some(AllowList::default()))
    }

    /// As [`edge`](Self::edge), but for some callers only, such as `email:*@example.com`, `group:eng` or
    /// `node:<peer ID>`. There may be 1 to 64 entries.
    pub fn edge_for(callers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        match AllowList::parse(callers) {
            Ok(list) if list.is_empty() => Err(Error::Invalid("the allow list is empty".into())),
            Ok(list) => Ok(Self(Some(list))),
            Err(error) => Err(Error::Invalid(error.to_string())),
        }
    }

    /// Nobody is checked. The backend gets each `Authorization` header, and must decide itself.
    pub fn passthrough() -> Self {
        Self(None)
    }

    pub(super) fn to_message(&self) -> pb::ServiceIngress {
        let mode =
            if self.0.is_some() { IngressAuthMode::Edge } else { IngressAuthMode::Passthrough };
        let allow = self.0.iter().flat_map(AllowList::entries).cloned().collect();
        pb::ServiceIngress { auth_mode: mode.into(), allow }
    }

    fn mode(&self) -> &'static str {
        if self.0.is_some() { "edge" } else { "passthrough" }
    }
}

impl Inbound {
    pub(super) fn serve_ingress(self: &Arc<Self>) {
        let inbound = self.clone();
        self.host.handle(INGRESS_PROTOCOL, move |router, stream| {
            inbound.clone().answer_router(router, stream)
        });
    }

    async fn answer_router(self: Arc<Self>, connection: Connection, stream: Stream) {
        let peer = connection.peer();
        if self.routers.admitted(peer).is_none() && !self.trust.is_router(peer) {
            return self.metrics.refused_stream("unauthenticated", INGRESS_PROTOCOL);
        }
        let answer =
            async |request| self.answer_outsider(peer, request).await.unwrap_or_else(Into::into);
        if let Some(stream) = http1::serve_many(stream.detecting_resets(), answer).await {
            stream.finish().await;
        }
    }

    async fn answer_outsider(
        self: &Arc<Self>,
        router: PeerId,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let since = Instant::now();
        let (route, token) = read_head(&request)?;
        let permit = self.limiter.admit_ingress(router).map_err(|limit| self.busy(&limit))?;
        let verified = self.trust.verify_caller(token, router).await;
        verified
            .and_then(|verified| verified.require_role(ROUTER_ROLE))
            .map_err(|_| Refusal::new(StatusCode::FORBIDDEN, "Router authentication failed"))?;

        let served = self.services.get(route.kind, &route.name);
        let served =
            served.filter(|served| served.is_public.load(Ordering::Relaxed)).ok_or(NOT_FOUND)?;
        let ingress = served.ingress.as_ref().ok_or(NOT_FOUND)?;
        // A router that checked nobody must never reach a service that trusts it to have.
        if text(request.headers(), names::INGRESS_HEADER).unwrap_or(ingress.mode())
            != ingress.mode()
        {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Ingress auth mode mismatch"));
        }
        let claim = match &ingress.0 {
            Some(allowed) => take_claim(router, &mut request, &route, allowed)?,
            None => None,
        };
        let mut caller = None;
        if let Some(claim) = claim {
            let verified = self.authorize(&claim, request.method(), &route).await?;
            if route.kind == ServiceType::Mcp {
                return self
                    .answer_mcp_over_http(served, claim, verified, route, request, permit)
                    .await;
            }
            caller = Some(verified);
        }

        let headers = request.headers_mut();
        remove_untrusted_headers(headers);
        headers.extend(describe(router, caller.as_ref()));
        headers.insert(names::INGRESS_HEADER, HeaderValue::from_static(ingress.mode()));
        if let Some(caller) = caller {
            let task =
                caller.tasks().iter().rev().map(|task| task.name()).find(|name| !name.is_empty());
            if let Some(name) = task.and_then(|name| name.parse().ok()) {
                headers.insert(names::TASK_HEADER, name);
            }
            let principal = caller.principal().unwrap_or_default();
            request
                .extensions_mut()
                .insert(Requester(format!("bearer {} {principal}", caller.peer_id())));
            request.extensions_mut().insert(caller);
        }
        self.deliver(&served, &route, request, permit, (router, since)).await
    }
}

/// Who the router says is calling. Only an agent's card may be asked for by nobody.
fn take_claim(
    router: PeerId,
    request: &mut Request<Body>,
    route: &Route,
    allowed: &AllowList,
) -> Result<Option<Claim>, Refusal> {
    request.headers_mut().remove(header::AUTHORIZATION);
    match text(request.headers(), names::INGRESS_CALLER_HEADER).map(str::parse) {
        Some(Ok(token)) => Ok(Some(Claim { peer: router, token, allowed: Some(allowed.clone()) })),
        Some(Err(_)) => {
            Err(Refusal::new(StatusCode::BAD_REQUEST, "Invalid caller biscuit encoding"))
        }
        None if is_card(request.method(), route) => Ok(None),
        None => Err(Refusal::new(StatusCode::UNAUTHORIZED, "Missing caller credentials")),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let value = headers.get(name)?.to_str().unwrap_or("?").trim();
    (!value.is_empty()).then_some(value)
}
