use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header, request::Parts},
};
use meshling_a2a_http::{AgentCard, Body, CARD_PATH, MAX_CARD};
use meshling_carrier::headers::remove_hop_by_hop;
use meshling_swarmd::{Audience, McpRelay, Platform};
use serde_json::Value;
use uuid::Uuid;

use super::platform::{self, Here, Kind, Refusal, Relayed, Service};

pub(super) async fn mcp(
    State(platform): Here,
    Path(id): Path<Uuid>,
    mut request: Parts,
    body: Bytes,
) -> Result<Response<Body>, Refusal> {
    let server = admit(&platform, &request.headers, Kind::Mcp, id)?;
    // The Python SDK accepts anything, and servers want to hear these two by name.
    request
        .headers
        .insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    Ok(forward(server, request, body).await)
}

pub(super) async fn a2a(
    State(platform): Here,
    Path(id): Path<Uuid>,
    request: Parts,
    body: Bytes,
) -> Result<Response<Body>, Refusal> {
    Ok(forward(admit(&platform, &request.headers, Kind::Agent, id)?, request, body).await)
}

/// Only the card's `url` is rewritten, which is all that the platform is known to do.
pub(super) async fn card(
    State(platform): Here,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
) -> Result<Json<AgentCard>, Refusal> {
    let agent = admit(&platform, &headers, Kind::Agent, id)?;
    let response = agent.backend.answer(None, Request::default(), CARD_PATH, None).await;
    let card = Some(response).filter(|response| response.status().is_success());
    let card =
        async { AgentCard::from_json(&card?.into_body().bytes(MAX_CARD).await.ok()?).ok() }.await;
    let card = card.ok_or(Refusal(StatusCode::BAD_GATEWAY, "the agent has no card"))?;
    Ok(Json(card.with("url", platform.a2a_url(id))))
}

fn admit(
    platform: &platform::Platform,
    headers: &HeaderMap,
    kind: Kind,
    id: Uuid,
) -> Result<Service, Refusal> {
    platform.check_token(
        headers,
        &[if kind == Kind::Mcp { McpRelay::SCOPE } else { Platform::SCOPE }],
    )?;
    let service = platform.granted(kind).into_iter().find(|service| service.id == id);
    service.ok_or(Refusal(StatusCode::FORBIDDEN, "not subscribed"))
}

async fn forward(service: Service, mut request: Parts, body: Bytes) -> Response<Body> {
    let call = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let method = call["method"].as_str().unwrap_or(request.method.as_str()).to_owned();
    remove_hop_by_hop(&mut request.headers);
    request.headers.remove(header::AUTHORIZATION);
    request.extensions.clear();

    let host = HeaderValue::from_static("localhost");
    let mut response = service
        .backend
        .answer(Some(host), Request::from_parts(request, body.into()), "", None)
        .await;
    remove_hop_by_hop(response.headers_mut());
    response.extensions_mut().insert(Relayed(service.name, method));
    response
}
