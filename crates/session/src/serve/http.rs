//! HTTP requests from other members.

use std::{borrow::Cow, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use meshling_a2a_http::{
    AgentCard, Backend, Body, CARD_PATH, MAX_CARD, Requester,
    http1::{self, text_response},
    rewrite,
};
use meshling_authz::{Action, AllowList, Denial, Token};
use meshling_carrier::{Outcome, Step};
use meshling_identity::PeerId;
use meshling_runtime::time::Instant;
use meshling_wire::{
    ServiceType, names,
    path::{PathError, Route, service_path},
};
use tokio::sync::OwnedSemaphorePermit;

use super::{Caller, Handler, Inbound, Served};
use crate::headers::{BACKEND_UNREACHED, PROXY_STATUS, remove_untrusted_headers};

/// Who a request says that it is from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Claim {
    /// The member that sent it, or the router that brought it from outside.
    pub(super) peer: PeerId,
    pub(super) token: Token,
    /// For a request from outside: who may make one.
    pub(super) allowed: Option<AllowList>,
}

/// The status and the text that every SDK answers with.
pub(super) struct Refusal(StatusCode, Cow<'static, str>);

pub(super) const NOT_FOUND: Refusal = Refusal::new(StatusCode::NOT_FOUND, "Service not found");

impl Refusal {
    pub(super) const fn new(status: StatusCode, text: &'static str) -> Self {
        Self(status, Cow::Borrowed(text))
    }
}

impl From<Denial> for Refusal {
    fn from(_: Denial) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Authorization failed")
    }
}

impl From<Refusal> for Response<Body> {
    fn from(Refusal(status, text): Refusal) -> Self {
        text_response(status, &text)
    }
}

impl Inbound {
    pub(super) fn serve_http(self: &Arc<Self>) {
        let inbound = self.clone();
        self.host.handle(names::HTTP_PROTOCOL, move |connection, stream| {
            let inbound = inbound.clone();
            async move {
                let answer = async |request| {
                    inbound.answer_http(connection.peer(), request).await.unwrap_or_else(Into::into)
                };
                if let Some(stream) =
                    http1::serve_with_keep_alive(stream.detecting_resets(), answer).await
                {
                    stream.finish().await;
                }
            }
        });
    }

    /// A caller that is not authorized learns nothing, not even whether the service exists.
    async fn answer_http(
        self: &Arc<Self>,
        peer: PeerId,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let since = Instant::now();
        let (route, token) = read_head(&request)?;
        let permit = self.limiter.admit_request(peer).map_err(|limit| self.busy(&limit))?;
        let claim = Claim { peer, token, allowed: None };
        let caller = self.authorize(&claim, request.method(), &route).await?;
        let served = self.services.get(route.kind, &route.name).ok_or(NOT_FOUND)?;
        if route.kind == ServiceType::Mcp {
            return self.answer_mcp_over_http(served, claim, caller, route, request, permit).await;
        }

        remove_untrusted_headers(request.headers_mut());
        request.headers_mut().extend(describe(peer, Some(&caller)));
        // One peer may act for several people, who must not see each other's tasks.
        let requester =
            caller.principal().map_or_else(|| peer.to_string(), |who| format!("{peer} {who}"));
        request.extensions_mut().insert(Requester(requester));
        request.extensions_mut().insert(caller);
        self.deliver(&served, &route, request, permit, (peer, since)).await
    }

    /// Decides a request by its head. One for MCP may set up a session, and has yet to be read.
    pub(super) async fn authorize(
        &self,
        claim: &Claim,
        method: &Method,
        route: &Route,
    ) -> Result<Caller, Denial> {
        let action = |path: &str| match route.kind {
            ServiceType::Mcp => action(method, route, path).with_mcp_set_up(),
            _ => action(method, route, path),
        };
        let (usual, other) = route.readings();
        if let Some(other) = other {
            Box::pin(self.decide(claim, action(&other))).await?;
        }
        self.decide(claim, action(&usual)).await
    }

    pub(super) async fn decide(&self, claim: &Claim, action: Action) -> Result<Caller, Denial> {
        self.trust.authorize_as(&claim.token, claim.peer, action, claim.allowed.clone()).await
    }

    /// `arrival` is who sent the request, and when it came.
    pub(super) async fn deliver(
        &self,
        served: &Arc<Served>,
        route: &Route,
        mut request: Request<Body>,
        permit: OwnedSemaphorePermit,
        arrival: (PeerId, Instant),
    ) -> Result<Response<Body>, Refusal> {
        let Handler::Http(backend) = &served.handler else { return Err(NOT_FOUND) };
        let (sender, since) = arrival;
        let report = self.report(
            served,
            format_args!("{} /{}", request.method(), route.rest.trim_start_matches('/')),
            sender,
            since,
        );
        let work = served.begin(Some(report));
        let headers = request.headers_mut();
        // It has been answered on this hop, and the body's own length frames the next.
        headers.remove(header::EXPECT);
        headers.remove(header::CONTENT_LENGTH);
        if route.rest.is_empty() {
            headers.insert(names::NO_TRAILING_SLASH_HEADER, HeaderValue::from_static("true"));
        }
        let is_card = is_card(request.method(), route);
        let query = request.uri().query().map(ToOwned::to_owned);
        let turn = meshling_carrier::Turn::inbound(request.headers());
        request.extensions_mut().insert(turn.clone());
        // A backend in this process has spans of its own.
        let span =
            backend.url().map(|_| Step::Invocation(served.service.name()).begin(|| turn.clone()));
        let mut response =
            turn.scope(backend.answer(None, request, &route.rest, query.as_deref())).await;
        if response.status().as_u16() >= 400 {
            let status = match response.extensions().get() {
                Some(Outcome::NeverSent) => BACKEND_UNREACHED.into(),
                _ => format!("meshling; received-status={}", response.status().as_u16()),
            };
            if let Ok(status) = status.try_into() {
                response.headers_mut().insert(PROXY_STATUS, status);
            }
        }
        if let Some(span) = span.as_ref().filter(|_| response.status().is_server_error()) {
            span.record("otel.status_code", "error");
        }
        if is_card {
            let mesh_path = service_path(self.host.peer_id(), &served.service);
            response = with_relative_urls(response, backend, &mesh_path).await?;
        }
        Ok(response.map(|body| body.holding((permit, work, span))))
    }

    pub(super) fn busy(&self, limit: &str) -> Refusal {
        self.metrics.turned_away("limit");
        Refusal(StatusCode::TOO_MANY_REQUESTS, format!("Too Many Requests: {limit}").into())
    }
}

pub(super) fn read_head(request: &Request<Body>) -> Result<(Route, Token), Refusal> {
    let bad = |text| Refusal::new(StatusCode::BAD_REQUEST, text);
    let route = Route::parse(request.uri().path()).map_err(|error| match error {
        PathError::UnknownType(_) => bad("Invalid service type"),
        _ => bad("Invalid path"),
    })?;
    let header = request.headers().get(names::BISCUIT_HEADER).filter(|value| !value.is_empty());
    let header =
        header.ok_or(Refusal::new(StatusCode::UNAUTHORIZED, "Missing X-Mesh-Biscuit header"))?;
    Ok((route, Token::from_base64(header).map_err(|_| bad("Invalid X-Mesh-Biscuit encoding"))?))
}

pub(super) fn action(method: &Method, route: &Route, path: &str) -> Action {
    Action::http(&format!("{}://{}", route.kind, route.name), method.as_str(), path)
}

pub(super) fn is_card(method: &Method, route: &Route) -> bool {
    route.kind == ServiceType::A2a && method == Method::GET && route.rest == CARD_PATH
}

/// The headers that tell a backend who is calling.
pub(super) const CALLER_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static(names::PEER_ID_HEADER),
    HeaderName::from_static(names::PRINCIPAL_HEADER),
    HeaderName::from_static(names::ROLES_HEADER),
];

/// What a backend is told of the peer that a request came from, and of its verified caller.
pub(super) fn describe(peer: PeerId, caller: Option<&Caller>) -> HeaderMap {
    let [peer_id, principal, roles] = CALLER_HEADERS;
    let described = [
        (peer_id, Some(peer.to_string())),
        (principal, caller.map(principal_of)),
        (roles, caller.map(|caller| caller.roles().join(","))),
    ];
    let header = |(name, text): (_, Option<String>)| Some((name, text?.try_into().ok()?));
    described.into_iter().filter_map(header).collect()
}

/// As a Go node names it.
fn principal_of(caller: &Caller) -> String {
    caller.principal().map_or_else(|| format!("node:{}", caller.peer_id()), Into::into)
}

/// Lets a caller keep the card's sub-paths. `mesh_path` is for a card that names its mesh URL.
async fn with_relative_urls(
    response: Response<Body>,
    backend: &Backend,
    mesh_path: &str,
) -> Result<Response<Body>, Refusal> {
    if response.status() != StatusCode::OK
        || response.headers().contains_key(header::CONTENT_ENCODING)
    {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let json = body.bytes(MAX_CARD).await.map_err(|_| {
        Refusal::new(
            StatusCode::BAD_GATEWAY,
            "Bad Gateway: the agent card is cut short or over 1 MiB",
        )
    })?;
    let Ok(card) = AgentCard::from_json(&json) else {
        return Ok(Response::from_parts(head, json.into()));
    };
    head.headers.remove(header::ETAG);
    Ok(Response::from_parts(
        head,
        rewrite::relative(card, &[mesh_path, backend.url().map_or("/", |url| url.path())])
            .to_json()
            .into(),
    ))
}
