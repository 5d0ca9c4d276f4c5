use std::time::Duration;

use axum::{Form, Json, extract::State, http::StatusCode};
use meshling_swarmd::{Audience, McpRelay, Platform};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::platform::{Here, Refusal, new_secret};

const LIFETIME: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenRequest {
    grant_type: String,
    client_id: String,
    client_secret: String,
    scope: String,
    resource: String,
}

pub(super) async fn issue(
    State(platform): Here,
    Form(asked): Form<TokenRequest>,
) -> Result<Json<Value>, Refusal> {
    let mut state = platform.state.lock();
    if asked.client_id != platform.agent_id.to_string()
        || asked.client_secret != state.client_secret
    {
        return Err(Refusal(StatusCode::UNAUTHORIZED, "invalid_client"));
    }
    if asked.grant_type != "client_credentials" {
        return Err(Refusal(StatusCode::BAD_REQUEST, "unsupported_grant_type"));
    }
    let scope = match (asked.scope.as_str(), asked.resource.strip_prefix(&platform.base_url)) {
        (Platform::SCOPE, Some("")) => Platform::SCOPE,
        (McpRelay::SCOPE, Some("/relay")) => McpRelay::SCOPE,
        _ => return Err(Refusal(StatusCode::BAD_REQUEST, "invalid_target")),
    };
    let (token, now) = (new_secret(), Instant::now());
    state.tokens.retain(|_, (_, end)| now < *end);
    state.tokens.insert(token.clone(), (scope, now + LIFETIME));
    *state.issued.entry(scope).or_default() += 1;
    Ok(Json(
        json!({"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME.as_secs(), "scope": scope}),
    ))
}
