//! The HTTP+JSON binding of A2A 1.0.

use http::{Response, StatusCode, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{
    Agent, binding,
    fault::Fault,
    operations::{Call, Output},
};
use crate::{Body, Dialect, dialect::Method, error::code};

/// A method, and the parameters that its path gives.
pub(super) struct Route(Method, Map<String, Value>);

impl Route {
    pub(super) fn of(request: &Parts) -> Option<Self> {
        // The card's URL ends in a slash, to which some clients add another.
        let segments: Vec<_> = request.uri.path().trim_start_matches('/').split('/').collect();
        let (last, leading) = segments.split_last()?;
        let (noun, verb) = last.rsplit_once(':').unwrap_or((last, ""));
        const WEBHOOKS: &str = "pushNotificationConfigs";
        let (method, named): (_, &[_]) = match (request.method.as_str(), leading, noun, verb) {
            ("POST", [], "message", "send") => (Method::Send, &[]),
            ("POST", [], "message", "stream") => (Method::Stream, &[]),
            ("GET", [], "tasks", "") => (Method::List, &[]),
            ("GET", [], "extendedAgentCard", "") => (Method::ExtendedCard, &[]),
            ("POST", ["tasks"], id, "cancel") => (Method::Cancel, &[("id", id)]),
            // The spec's text has one, and its protobuf the other.
            ("GET" | "POST", ["tasks"], id, "subscribe") => (Method::Subscribe, &[("id", id)]),
            ("GET", ["tasks"], ..) => (Method::Get, &[("id", *last)]),
            ("POST", ["tasks", task], WEBHOOKS, "") => {
                (Method::SetPushConfig, &[("taskId", *task)])
            }
            ("GET", ["tasks", task], WEBHOOKS, "") => {
                (Method::ListPushConfigs, &[("taskId", *task)])
            }
            ("GET", ["tasks", task, WEBHOOKS], ..) => {
                (Method::GetPushConfig, &[("taskId", *task), ("id", *last)])
            }
            ("DELETE", ["tasks", task, WEBHOOKS], ..) => {
                (Method::DeletePushConfig, &[("taskId", *task), ("id", *last)])
            }
            _ => return None,
        };
        let decoded = |&(name, text): &(&str, &str)| {
            (name.into(), percent_decode_str(text).decode_utf8_lossy().into())
        };
        Some(Self(method, named.iter().map(decoded).collect()))
    }
}

pub(super) async fn answer(
    agent: &Agent,
    route: Route,
    request: Parts,
    body: Body,
) -> Response<Body> {
    match carry_out(agent, route, request, body).await {
        Ok(output) => binding::success(output, |result| result),
        Err(fault) => {
            let (status, json) = fault.to_http_json();
            binding::failure(status, json.to_string())
        }
    }
}

async fn carry_out(
    agent: &Agent,
    route: Route,
    request: Parts,
    body: Body,
) -> Result<Output, Fault> {
    let Route(method, from_path) = route;
    let mut params: Map<String, Value> = match method {
        Method::Send | Method::Stream | Method::SetPushConfig => {
            let json = agent.read_body(&request.headers, body).await.map_err(unreadable)?;
            let not_json = |error| {
                Fault::new(code::PARSE, format!("the request is not a JSON object: {error}"))
            };
            serde_json::from_slice(&json).map_err(not_json)?
        }
        _ => url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    };
    params.extend(from_path);
    let params = &Value::from(params).to_string();
    agent.carry_out(Call { method, dialect: Dialect::V1, params, request }).await
}

fn unreadable((status, text): (StatusCode, String)) -> Fault {
    let code = match status {
        StatusCode::UNSUPPORTED_MEDIA_TYPE => code::CONTENT_TYPE_NOT_SUPPORTED,
        _ => code::INVALID_REQUEST,
    };
    Fault::new(code, text).with_status(status)
}
