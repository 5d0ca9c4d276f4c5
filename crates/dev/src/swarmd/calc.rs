//! [`Calc`] as Swarmd's Python SDK needs a server to be: it demands no handshake, and answers in
//! plain JSON. rmcp's HTTP server could do that, but it would add a megabyte to the command.

use axum::{
    Json,
    http::{HeaderMap, StatusCode, header::ACCEPT},
    response::{IntoResponse, Response},
};
use rmcp::{
    ErrorData, ServerHandler,
    model::{ErrorCode, ProtocolVersion},
};
use serde_json::{Value, json};

use crate::Calc;

pub(super) async fn answer(headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let accepted = headers.get(ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
    if !accepted.contains("application/json") || !accepted.contains("text/event-stream") {
        return StatusCode::NOT_ACCEPTABLE.into_response();
    }
    if message["jsonrpc"] != "2.0" {
        return StatusCode::BAD_REQUEST.into_response();
    }
    let (Some(id), Some(method)) = (message.get("id"), message["method"].as_str()) else {
        return StatusCode::ACCEPTED.into_response();
    };
    Json(match result_of(method, &message["params"]) {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    })
    .into_response()
}

fn result_of(method: &str, params: &Value) -> Result<Value, ErrorData> {
    match method {
        "initialize" => {
            let newest = ProtocolVersion::LATEST_WITH_INITIALIZE;
            let wanted = serde_json::from_value(params["protocolVersion"].clone());
            let version = wanted.ok().filter(|wanted| *wanted < newest).unwrap_or(newest);
            Ok(json!(Calc.get_info().with_protocol_version(version)))
        }
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({"tools": Calc::tools()})),
        "tools/call" => {
            let name = params["name"].as_str().unwrap_or_default();
            Ok(json!(Calc::run(name, &params["arguments"])?))
        }
        _ => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, method.to_owned(), None)),
    }
}
