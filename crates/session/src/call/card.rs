//! An agent's card names the agent's own address. The caller fetches it and answers with one that
//! names the mesh, as every SDK does.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body::Body as _;
use meshling_a2a_http::{
    AgentCard, Body, CARD_PATH, MAX_CARD, OLD_CARD_PATH, http1::text_response, rewrite,
};
use meshling_carrier::{CarrierError, Outcome};
use meshling_runtime::time::timeout;
use meshling_wire::{ServiceType, path::Route};
use serde_json::Value;

use super::http::{Destination, HttpClient};
use crate::Error;

const BODY_TIMEOUT: Duration = Duration::from_mins(1);
/// A request for the extended card has no parameters to speak of.
const MAX_EXTENDED_REQUEST: u64 = 1024;
const EXTENDED_METHODS: [&str; 2] = ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"];

/// The service's root counts too, because some clients take a URL with a path for the card's.
pub(super) fn is_asked_for(method: &Method, route: &Route) -> bool {
    method == Method::GET
        && route.kind == ServiceType::A2a
        && matches!(route.backend_path(), "/" | CARD_PATH | OLD_CARD_PATH)
}

pub(super) async fn is_extended(request: &mut Request<Body>, route: &Route) -> Result<bool, Error> {
    let is_short =
        request.body().size_hint().upper().is_some_and(|length| length <= MAX_EXTENDED_REQUEST);
    match *request.method() {
        _ if route.kind != ServiceType::A2a => Ok(false),
        Method::GET => Ok(route.rest.ends_with("/extendedAgentCard")),
        Method::POST if is_short => {
            let json = std::mem::take(request.body_mut()).bytes(MAX_CARD).await;
            let json = json.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?;
            *request.body_mut() = json.clone().into();
            let may_be = str::from_utf8(&json).is_ok_and(|text| text.contains("Extended"));
            Ok(may_be
                && serde_json::from_slice(&json).is_ok_and(|call: Value| {
                    EXTENDED_METHODS.iter().any(|&name| call["method"] == name)
                }))
        }
        _ => Ok(false),
    }
}

pub(super) async fn fetch(
    client: &HttpClient,
    to: &Destination,
    base: &str,
    route: &Route,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let asked = request.headers().clone();
    let path = if route.backend_path() == OLD_CARD_PATH { OLD_CARD_PATH } else { CARD_PATH };
    Ok(match public(client, to, base, path, request).await? {
        Ok((card, headers)) => rewrite::respond(&card, &headers, &asked),
        Err(response) => response,
    })
}

/// The extended card gets the public one's URLs, or it would lead its reader off the mesh.
pub(super) async fn fetch_extended(
    client: &HttpClient,
    to: &Destination,
    base: &str,
    below: &str,
    mut request: Request<Body>,
) -> Result<Response<Body>, Error> {
    ask_for_plain_bytes(request.headers_mut());
    let mut for_public = Request::default();
    *for_public.headers_mut() = request.headers().clone();
    let public = match public(client, to, base, CARD_PATH, for_public).await? {
        Ok((card, _)) => card,
        Err(response) => return Ok(response),
    };
    let (mut head, body) = client.exchange(to, below, request).await?.into_parts();
    if head.status != StatusCode::OK {
        return Ok(Response::from_parts(head, body));
    }
    let json = read(body)
        .await
        .and_then(|json| serde_json::from_slice(&json).map_err(|error| error.to_string()));
    let mut json: Value = match json {
        Ok(json) => json,
        Err(reason) => return Ok(bad_gateway(&reason)),
    };
    let card = if json["jsonrpc"].is_string() { json.get_mut("result") } else { Some(&mut json) };
    if let Some(Value::Object(card)) = card {
        rewrite::like_public(card, &public);
    }
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::ETAG);
    Ok(Response::from_parts(head, json.to_string().into()))
}

/// The rewritten card and the headers that it came with, or else the response to give instead.
async fn public(
    client: &HttpClient,
    to: &Destination,
    base: &str,
    path: &str,
    mut request: Request<Body>,
) -> Result<Result<(AgentCard, HeaderMap), Response<Body>>, Error> {
    ask_for_plain_bytes(request.headers_mut());
    let (head, body) = match client.exchange(to, path, request.map(|_| Body::default())).await {
        Ok(response) if response.status() != StatusCode::OK => return Ok(Err(response)),
        Ok(response) => response.into_parts(),
        Err(Error::Http(error)) if error.outcome().may_have_run() => {
            return Ok(Err(bad_gateway(&format!("the agent card could not be fetched: {error}"))));
        }
        Err(error) => return Err(error),
    };
    let card = read(body).await.and_then(|json| {
        let card = AgentCard::from_json(&json).and_then(|card| rewrite::rebased(card, base));
        card.map_err(|error| error.to_string())
    });
    Ok(card.map(|card| (card, head.headers)).map_err(|reason| bad_gateway(&reason)))
}

/// Only a whole card can be rewritten.
fn ask_for_plain_bytes(headers: &mut HeaderMap) {
    for name in
        [header::ACCEPT_ENCODING, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::RANGE]
    {
        headers.remove(name);
    }
}

async fn read(body: Body) -> Result<Bytes, String> {
    let json = timeout(BODY_TIMEOUT, body.bytes(MAX_CARD)).await;
    json.map_err(|_| "the agent card did not arrive in time")?
        .map_err(|error| format!("the agent card could not be read: {error}"))
}

fn bad_gateway(reason: &str) -> Response<Body> {
    text_response(StatusCode::BAD_GATEWAY, &format!("Bad Gateway: {reason}"))
}
