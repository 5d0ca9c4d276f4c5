//! An OpenAI-compatible API whose one model repeats the last message.

use axum::{
    Json,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use meshling_carrier::sse;
use meshling_swarmd::{Audience, Platform};
use serde_json::{Value, json};
use uuid::Uuid;

use super::platform::{self, Here, Refusal};

pub(super) async fn models(
    State(platform): Here,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    admit(&platform, &headers, id)?;
    Ok(Json(
        json!({"object": "list", "data": [{"id": "echo", "object": "model", "created": 0, "owned_by": "dev"}]}),
    ))
}

pub(super) async fn complete(
    State(platform): Here,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
    Json(chat): Json<Value>,
) -> Result<Response, Refusal> {
    admit(&platform, &headers, id)?;
    let last =
        chat["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str());
    let text = format!(
        "echo: {}",
        last.ok_or(Refusal(StatusCode::BAD_REQUEST, "the last message has no text"))?
    );
    let completion = |object, member: &str, content: Value, end: Option<&str>| {
        let choice = json!({"index": 0, member: content, "finish_reason": end});
        json!({"id": "chatcmpl-dev", "object": object, "created": 0, "model": chat["model"], "choices": [choice]})
    };
    let said = |text: &str| json!({"role": "assistant", "content": text});
    if chat["stream"] != true {
        return Ok(Json(completion("chat.completion", "message", said(&text), Some("stop")))
            .into_response());
    }
    let deltas =
        text.split_inclusive(' ').map(|word| (said(word), None)).chain([(json!({}), Some("stop"))]);
    let chunks = deltas
        .map(|(delta, end)| completion("chat.completion.chunk", "delta", delta, end).to_string());
    let lines: Vec<_> = chunks.chain(["[DONE]".into()]).collect();
    Ok(sse::respond(futures::stream::iter(lines)).into_response())
}

fn admit(platform: &platform::Platform, headers: &HeaderMap, id: Uuid) -> Result<(), Refusal> {
    platform.check_token(headers, &[Platform::SCOPE])?;
    if id == platform.gateway_id {
        Ok(())
    } else {
        Err(Refusal(StatusCode::FORBIDDEN, "not subscribed"))
    }
}
