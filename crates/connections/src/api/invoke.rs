//! Listing and calling a server's tools.

use axum::{
    Extension, Json,
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode};
use meshling_carrier::excerpt;
use meshling_credentials as credentials;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Answer, Here, OWNER, Who,
    gate::Detail,
    problem::{Problem, Sent},
};
use crate::Error;

const ANY_OWNER: &str = "mcp:invoke:any-owner";

#[derive(Deserialize)]
pub(super) struct Call {
    tool: String,
    arguments: Option<Map<String, Value>>,
}

pub(super) async fn tools(
    State(api): Here,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Answer {
    let tools =
        api.connections.as_user(&caller.id).mcp(&id).await?.tools().await.map_err(problem)?;
    Ok(Json(json!({"tools": tools})))
}

pub(super) async fn call(
    State(api): Here,
    Extension(caller): Who,
    Path(id): Path<String>,
    headers: HeaderMap,
    Sent(call): Sent<Call>,
) -> Response {
    let named = headers
        .get(OWNER)
        .map(|owner| String::from_utf8_lossy(owner.as_bytes()))
        .filter(|owner| !owner.is_empty());
    let owner = named.as_deref().unwrap_or(&caller.id);
    let mut detail = json!({"server": id, "tool": excerpt(&call.tool), "for": excerpt(owner)});
    let invoke = async {
        if call.tool.is_empty() {
            return Err(Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "bad-request",
                "tool is empty",
            ));
        }
        // Not even `*` stands in for this one.
        if owner != caller.id && !caller.scopes.contains(ANY_OWNER) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "forbidden",
                format!("acting for another owner needs the scope {ANY_OWNER}"),
            ));
        }
        let (client, logins) = api.connections.as_user(owner).mcp_with_owners(&id)?;
        let result = client.call(&call.tool, &call.arguments).await;
        detail["logins"] = json!(*logins.lock());
        let result = result.map_err(problem)?;
        let whole = json!(result);
        let content = whole.get("content").cloned().unwrap_or_else(|| json!([]));
        Ok(Json(
            json!({"result": {"content": content, "isError": result.is_error(), "structuredContent": whole["structuredContent"]}}),
        ))
    };
    let answer: Answer = invoke.await;
    (Extension(Detail(detail)), answer).into_response()
}

/// A 404 here would say that the server is unknown, when it is one of its credentials.
fn problem(error: meshling_mcp_relay::Error) -> Problem {
    match Error::from(error) {
        error @ Error::Credentials(credentials::Error::Undeclared {
            kind: "credential", ..
        }) => Problem::new(StatusCode::CONFLICT, "unresolved", error),
        error => error.into(),
    }
}
