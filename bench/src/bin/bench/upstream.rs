//! An MCP server that does as little as it can, so that its callers are what is measured.

use std::io::stdin;

use anyhow::Result;
use axum::{Json, Router, routing::post};
use http::StatusCode;
use serde_json::{Value, json};

/// SwarmKit does not speak Streamable HTTP.
pub(crate) fn on_stdio() -> Result<()> {
    let table = table();
    for line in stdin().lines() {
        let call: Value = line?.parse()?;
        if call["params"]["name"] == "table" {
            println!(r#"{{"jsonrpc":"2.0","id":{},"result":{table}}}"#, call["id"]);
        } else if let Some(answer) = answer(&call) {
            println!("{answer}");
        }
    }
    Ok(())
}

/// A structured result of 400 KB.
fn table() -> String {
    let row = |id: u32| json!({"id": id, "name": format!("item {id}"), "price": f64::from(id) / 7.0, "tags": ["new", "small"]});
    json!({"content": [], "structuredContent": {"rows": (0..5200).map(row).collect::<Value>()}})
        .to_string()
}

pub(crate) fn on_http() -> Router {
    Router::new()
        .route("/", post(async |Json(call)| answer(&call).map(Json).ok_or(StatusCode::ACCEPTED)))
}

fn answer(call: &Value) -> Option<Value> {
    let (id, params) = (call.get("id")?, &call["params"]);
    let result = match call["method"].as_str()? {
        "initialize" => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "calc", "version": "1"}})
        }
        "tools/list" => {
            let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
            json!({"tools": [tool("add"), tool("table")]})
        }
        "tools/call" => {
            let sum = params["arguments"]["a"].as_i64()? + params["arguments"]["b"].as_i64()?;
            json!({"content": [{"type": "text", "text": sum.to_string()}]})
        }
        _ => {
            return Some(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such method"}}),
            );
        }
    };
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}
