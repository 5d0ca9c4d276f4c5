use axum::{
    Json, Router,
    http::{HeaderMap, header},
    routing::{get, post},
};
use serde_json::{Value, json};

/// The least that an A2A 1.0 agent can be: a card, and `echo: <text>` for each message.
pub fn echo_agent() -> Router {
    Router::new().route("/.well-known/agent-card.json", get(card)).route("/", post(answer))
}

async fn card(headers: HeaderMap) -> Json<Value> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    Json(json!({
        "name": "Echo",
        "description": "Repeats what it is told.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": format!("http://{host}/"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "Echo", "description": "Repeats a message.", "tags": ["test"]}],
    }))
}

async fn answer(Json(call): Json<Value>) -> Json<Value> {
    if call["method"] != "SendMessage" {
        return Json(
            json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32601, "message": "Method not found"}}),
        );
    }
    let asked = &call["params"]["message"];
    let text = format!("echo: {}", asked["parts"][0]["text"].as_str().unwrap_or_default());
    let id = format!("re-{}", asked["messageId"].as_str().unwrap_or_default());
    let message = json!({"messageId": id, "role": "ROLE_AGENT", "parts": [{"text": text}]});
    Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": {"message": message}}))
}
