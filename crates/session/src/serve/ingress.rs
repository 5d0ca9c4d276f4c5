//! HTTP requests from other members.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use meshling_a2a_http::{
    AgentCard, Backend, Body, CARD_PATH, MAX_CARD, Requester,
    headers::remove_hop_by_hop,
    http1::{self, text_response},
    rewrite,
};
use meshling_authz::{Action, Token};
use meshling_identity::PeerId;
use meshling_wire::{
    ServiceType, names,
    path::{PathError, Route, service_path},
};

use super::{Caller, Handler, Served};
use crate::node::Node;

/// The status and the text that every SDK answers with.
type Refusal = (StatusCode, &'static str);

impl Node {
    pub(super) fn serve_http(self: &Arc<Self>) {
        let node = self.clone();
        self.host.handle(names::HTTP_PROTOCOL, move |connection, stream| {
            let node = node.clone();
            async move {
                let answer = async |request| {
                    let answered = node.answer_http(connection.peer(), request).await;
                    answered.unwrap_or_else(|(status, text)| text_response(status, text))
                };
                if let Some(stream) = http1::serve(stream.detecting_resets(), answer).await {
                    stream.finish().await;
                }
            }
        });
    }

    /// A caller that is not authorized learns nothing, not even whether the service exists.
    async fn answer_http(
        &self,
        peer: PeerId,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let route = Route::parse(request.uri().path()).map_err(|error| match error {
            PathError::UnknownType(_) => (StatusCode::BAD_REQUEST, "Invalid service type"),
            _ => (StatusCode::BAD_REQUEST, "Invalid path"),
        })?;
        let header = request.headers().get(names::BISCUIT_HEADER).filter(|value| !value.is_empty());
        let header = header.ok_or((StatusCode::UNAUTHORIZED, "Missing X-Mesh-Biscuit header"))?;
        let token = Token::from_base64(header)
            .map_err(|_| (StatusCode::BAD_REQUEST, "Invalid X-Mesh-Biscuit encoding"))?;
        let place = match self.limiter.admit_request(peer) {
            Ok(place) => place,
            Err(limit) => {
                return Ok(text_response(
                    StatusCode::TOO_MANY_REQUESTS,
                    &format!("Too Many Requests: {limit}"),
                ));
            }
        };
        let action = Action::http(
            &format!("{}://{}", route.kind, route.name),
            request.method().as_str(),
            route.backend_path(),
        );
        let caller = self
            .trust
            .authorize(&token, peer, action)
            .await
            .map_err(|_| (StatusCode::FORBIDDEN, "Authorization failed"))?;
        let served = self.services.get(route.kind, &route.name);
        let Some(Served { handler: Handler::Http(backend), service, .. }) = served.as_deref()
        else {
            return Err((StatusCode::NOT_FOUND, "Service not found"));
        };

        describe_caller(request.headers_mut(), &caller, &route);
        request.extensions_mut().insert(Requester(peer.to_string()));
        request.extensions_mut().insert(caller);
        let is_card = route.kind == ServiceType::A2a
            && request.method() == Method::GET
            && route.rest == CARD_PATH;
        let query = request.uri().query().map(ToOwned::to_owned);
        let mut response = backend.answer(request, &route.rest, query.as_deref()).await;
        if is_card {
            response = with_relative_urls(
                response,
                backend,
                &service_path(self.member.peer_id(), service),
            )
            .await?;
        }
        Ok(response.map(|body| body.holding(place)))
    }
}

/// Removes what could pass for the mesh's own word about a caller, and what belongs to one hop.
pub(crate) fn remove_untrusted_headers(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    // Some backends read `_` as `-`.
    let is_untrusted = |name: String| {
        name.starts_with(names::MESH_HEADER_PREFIX)
            || name == names::PEER_ID_HEADER
            || name == "cookie"
    };
    let untrusted: Vec<_> = headers
        .keys()
        .filter(|name| is_untrusted(name.as_str().replace('_', "-")))
        .cloned()
        .collect();
    for name in untrusted {
        headers.remove(name);
    }
}

fn describe_caller(headers: &mut HeaderMap, caller: &Caller, route: &Route) {
    remove_untrusted_headers(headers);
    // It has been answered on this hop, and the body's own length frames the next.
    headers.remove(header::EXPECT);
    headers.remove(header::CONTENT_LENGTH);
    let described = [
        (names::PEER_ID_HEADER, Some(caller.peer_id().to_string())),
        (names::PRINCIPAL_HEADER, caller.principal().map(Into::into)),
        (names::ROLES_HEADER, Some(caller.roles().join(","))),
        (names::NO_TRAILING_SLASH_HEADER, route.rest.is_empty().then(|| "true".into())),
    ];
    for (name, text) in described {
        if let Some(value) = text.and_then(|text| HeaderValue::try_from(text).ok()) {
            headers.insert(name, value);
        }
    }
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
        (StatusCode::BAD_GATEWAY, "Bad Gateway: the agent card is cut short or over 1 MiB")
    })?;
    let Ok(card) = AgentCard::from_json(&json) else {
        return Ok(Response::from_parts(head, json.into()));
    };
    head.headers.remove(header::ETAG);
    Ok(Response::from_parts(
        head,
        rewrite::relative(card, &[mesh_path, backend.root_path()]).to_json().into(),
    ))
}
