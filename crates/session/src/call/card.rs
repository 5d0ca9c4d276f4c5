//! An agent's card names the agent's own address. The caller fetches it and answers with one that
//! names the mesh, as every SDK does.

use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use meshling_a2a_http::{AgentCard, Body, CARD_PATH, MAX_CARD, http1::text_response, rewrite};
use meshling_wire::{ServiceType, path::Route};

use super::http::{Destination, HttpClient};
use crate::Error;

const BODY_TIMEOUT: Duration = Duration::from_mins(1);

/// The service's root counts too, because some clients take a URL with a path for the card's.
pub(super) fn is_asked_for(method: &Method, route: &Route) -> bool {
    method == Method::GET
        && route.kind == ServiceType::A2a
        && matches!(route.backend_path(), "/" | CARD_PATH)
}

pub(super) async fn fetch(
    client: &HttpClient,
    to: &Destination,
    base: &str,
    mut request: Request<Body>,
) -> Result<Response<Body>, Error> {
    // The whole card, as plain bytes, or it could not be rewritten.
    for name in
        [header::ACCEPT_ENCODING, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::RANGE]
    {
        request.headers_mut().remove(name);
    }
    let rewritten = match client.exchange(to, CARD_PATH, request.map(|_| Body::default())).await {
        Ok(response) if response.status() != StatusCode::OK => return Ok(response),
        Ok(response) => rebase(response, base).await,
        Err(Error::Http(error)) if error.outcome().may_have_run() => {
            Err(format!("the agent card could not be fetched: {error}"))
        }
        Err(error) => return Err(error),
    };
    Ok(rewritten.unwrap_or_else(|reason| {
        text_response(StatusCode::BAD_GATEWAY, &format!("Bad Gateway: {reason}"))
    }))
}

async fn rebase(response: Response<Body>, base: &str) -> Result<Response<Body>, String> {
    let (head, body) = response.into_parts();
    let json = tokio::time::timeout(BODY_TIMEOUT, body.bytes(MAX_CARD))
        .await
        .map_err(|_| "the agent card did not arrive in time")?;
    let json = json.map_err(|error| format!("the agent card could not be read: {error}"))?;
    let card = AgentCard::from_json(&json)
        .and_then(|card| rewrite::rebased(card, base))
        .map_err(|error| error.to_string())?;

    let mut response = Response::new(Body::from(card.to_json()));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for name in [header::CACHE_CONTROL, header::LAST_MODIFIED] {
        response.headers_mut().extend(head.headers.get(&name).map(|value| (name, value.clone())));
    }
    Ok(response)
}
