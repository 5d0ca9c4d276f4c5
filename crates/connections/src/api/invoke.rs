//! Listing and calling a server's tools.

use axum::{
    Extension,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header};
use meshling_carrier::excerpt;
use meshling_credentials as credentials;
use meshling_mcp_relay::{Json, Object};
use serde_json::json;

use super::{
    Here, OWNER, Who,
    gate::Detail,
    problem::{Problem, received, unprocessable},
};
use crate::{Error, limits};

const ANY_OWNER: &str = "mcp:invoke:any-owner";

struct Call {
    tool: String,
    arguments: Option<Json>,
}

impl Call {
    /// What is wrong with a body is said without quoting it, as it may hold a secret.
    fn read(body: &[u8]) -> Result<Self, Problem> {
        let json = str::from_utf8(body).ok().and_then(|text| text.parse::<Json>().ok());
        let mut call = json
            .and_then(|json| json.to_object())
            .ok_or_else(|| unprocessable("the body must be a JSON object"))?;
        let wrong = |member| unprocessable(format!("{member} has the wrong type or value"));
        let tool = call.get("tool").ok_or_else(|| unprocessable("missing field `tool`"))?;
        let tool = tool.parse().map_err(|_| wrong("tool"))?;
        match call.remove("arguments") {
            Some(arguments) if !arguments.is_object() && !arguments.is_null() => {
                Err(wrong("arguments"))
            }
            arguments => Ok(Self { tool, arguments }),
        }
    }
}

pub(super) async fn tools(
    State(api): Here,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    let server = api.connections.as_user(&caller.id).mcp(&id).await?;
    let tools = server.definitions().await.map_err(problem)?;
    Ok(exactly("tools", tools.iter().map(|tool| tool.json().clone()).collect()))
}

pub(super) async fn call(
    State(api): Here,
    Extension(caller): Who,
    Path(id): Path<String>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response, Problem> {
    let limit = limits::message_limit(api.connections.credentials());
    let call = Call::read(&received(request, limit).await?)?;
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
        let mut whole = result.members().clone().with("isError", json!(result.is_error()));
        whole.remove("resultType");
        for (member, absent) in [("content", json!([])), ("structuredContent", json!(null))] {
            if whole.get(member).is_none_or(Json::is_null) {
                whole.set(member, absent);
            }
        }
        Ok(exactly("result", whole.into()))
    };
    let answer = invoke.await;
    Ok((Extension(Detail(detail)), answer).into_response())
}

/// A body of one member, whose JSON is not parsed on the way.
fn exactly(member: &str, value: Json) -> Response {
    let body = Json::from(Object::new().with(member, value)).to_string();
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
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
