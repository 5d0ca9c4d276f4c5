use axum::{
    Json,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
};
use meshling_a2a_http::{CARD_PATH, Client};
use meshling_swarmd::{Audience, McpRelay, Platform};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::platform::{Here, Kind, Refusal, Service};

#[derive(Deserialize)]
pub(super) struct Paging {
    page: Option<usize>,
    size: Option<usize>,
}

pub(super) async fn list(
    State(platform): Here,
    Path((agent, list)): Path<(Uuid, String)>,
    Query(paging): Query<Paging>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    // The platform's docs and its Python SDK disagree on the token for MCP grants.
    let scopes = [Platform::SCOPE, McpRelay::SCOPE];
    platform
        .check_token(&headers, if list == "mcp-subscriptions" { &scopes } else { &scopes[..1] })?;
    check_own(platform.agent_id, agent)?;

    let subscription = |agent: Service| {
        let (description, card) =
            (format!("The agent {}.", agent.name), platform.a2a_url(agent.id) + CARD_PATH);
        json!({"agentId": agent.id, "name": agent.name, "description": description, "agentCardUrl": card, "visibility": "PRIVATE"})
    };
    let grant = |server: Service| json!({"mcpServerId": server.id, "name": server.name, "transport": "STREAMABLE_HTTP"});
    let rows: Vec<_> = match list.as_str() {
        "subscriptions" => platform.granted(Kind::Agent).into_iter().map(subscription).collect(),
        "mcp-subscriptions" => platform.granted(Kind::Mcp).into_iter().map(grant).collect(),
        "llm-gateway-subscriptions" => {
            vec![json!({"llmGatewayId": platform.gateway_id, "llmGatewayName": "echo"})]
        }
        _ => return Err(Refusal(StatusCode::NOT_FOUND, "there is no such list")),
    };
    let (page, size) = (paging.page.unwrap_or(0), paging.size.unwrap_or(20).max(1));
    let content = rows.chunks(size).nth(page).unwrap_or_default();
    Ok(Json(
        json!({"content": content, "page": page, "size": size, "totalElements": rows.len(), "totalPages": rows.len().div_ceil(size)}),
    ))
}

pub(super) async fn refresh_card(
    State(platform): Here,
    Path(agent): Path<Uuid>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    platform.check_token(&headers, &[Platform::SCOPE])?;
    check_own(platform.agent_id, agent)?;
    let Some(url) = platform.state.lock().agent_url.clone() else {
        return Ok(Json(json!({"status": "UNCHANGED", "changedFields": []})));
    };
    let card = async { Client::direct(&url)?.card().await }.await;
    let card =
        card.map_err(|_| Refusal(StatusCode::BAD_GATEWAY, "the card could not be fetched"))?;

    let before = std::mem::replace(&mut platform.state.lock().card, json!(card));
    let changed: Vec<_> = card
        .as_json()
        .iter()
        .filter(|&(name, value)| before[name] != *value)
        .map(|(name, _)| name)
        .collect();
    Ok(Json(
        json!({"status": if changed.is_empty() { "UNCHANGED" } else { "UPDATED" }, "changedFields": changed}),
    ))
}

fn check_own(own: Uuid, asked: Uuid) -> Result<(), Refusal> {
    if own == asked { Ok(()) } else { Err(Refusal(StatusCode::FORBIDDEN, "that is another agent")) }
}
