//! Agreeing on a revision with a server of any age.
//!
//! The first request is always `initialize`. Older servers crash on a method that they do not know,
//! or fall silent, while a modern one refuses `initialize` and carries on.

use std::time::Duration;

use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use super::Connection;
use crate::{
    About, Error, Object,
    endpoint::Tracker,
    gate::{BUSY, DENIED, STOPPED},
    message::{DISCOVER, INITIALIZE, INITIALIZED, Message},
    revision::{self, LEGACY, MODERN},
};

pub(super) struct Agreement {
    pub(super) is_modern: bool,
    pub(super) about: About,
}

impl Agreement {
    fn new(is_modern: bool, result: &Object) -> Self {
        Self { is_modern, about: About::read(result) }
    }
}

/// With `prefers_modern`, the first `initialize` is also a valid modern request. A server that knows
/// both kinds then refuses it and is used in the modern way, which over HTTP outlasts its restarts.
pub(super) async fn negotiate(
    connection: &Connection,
    prefers_modern: bool,
) -> Result<Agreement, Error> {
    let refusal = match initialize(connection, LEGACY[0], prefers_modern).await {
        Err(refusal) if may_be_about_the_revision(&refusal) => refusal,
        settled => return settled,
    };
    let params = revision::as_modern(Object::new(), &connection.handler.side.capabilities);
    match request(connection, DISCOVER, params).await {
        Ok(result) if revision::offers_modern(&result) => return Ok(Agreement::new(true, &result)),
        Err(error @ Error::Carrier(_)) => return Err(error),
        _ => {}
    }
    match older_revision_named_by(&refusal).or(prefers_modern.then_some(LEGACY[0])) {
        Some(version) => initialize(connection, version, false).await,
        None => Err(refusal),
    }
}

async fn initialize(
    connection: &Connection,
    version: &str,
    is_also_modern: bool,
) -> Result<Agreement, Error> {
    let capabilities = &connection.handler.side.capabilities;
    let mut params = Object::new()
        .with("protocolVersion", json!(version))
        .with("capabilities", capabilities.clone())
        .with("clientInfo", revision::implementation());
    if is_also_modern {
        params = revision::as_modern(params, capabilities);
    }
    let result = request(connection, INITIALIZE, params).await?;
    // Whichever it names, tools are listed and called as in every other.
    let agreed: String = result
        .read("protocolVersion")
        .ok_or_else(|| Error::BadAnswer("it names no protocolVersion".into()))?;
    let is_modern = agreed == MODERN;
    let params =
        if is_modern { revision::as_modern(Object::new(), capabilities) } else { Object::new() };
    match connection.endpoint.sender.send(&Message::notification(INITIALIZED, params)).await {
        Ok(()) => {}
        // Some servers take only requests.
        Err(error @ Error::Status { .. }) if !error.is_denied() => {
            tracing::debug!(%error, "the server turned down {INITIALIZED}");
        }
        Err(error) => return Err(error),
    }
    Ok(Agreement::new(is_modern, &result))
}

async fn request(connection: &Connection, method: &str, params: Object) -> Result<Object, Error> {
    let endpoint = &connection.endpoint;
    let tracker = Tracker::new(Duration::ZERO, None);
    Ok(endpoint.request(&endpoint.sender, method, params, &tracker).await??)
}

fn may_be_about_the_revision(refusal: &Error) -> bool {
    match refusal {
        Error::Rpc { code, .. } => ![DENIED, BUSY, STOPPED].contains(code),
        Error::Status { status, .. } => matches!(status, 400 | 404..=406 | 415 | 422 | 500 | 501),
        Error::BadAnswer(_) => true,
        _ => false,
    }
}

/// A server should answer with a revision that it knows, but some refuse and list them.
fn older_revision_named_by(refusal: &Error) -> Option<&'static str> {
    let Error::Rpc { code, data: Some(data), .. } = refusal else { return None };
    let is_about_version =
        [ErrorCode::UNSUPPORTED_PROTOCOL_VERSION.0, ErrorCode::INVALID_PARAMS.0].contains(code);
    let supported = data["supported"].as_array().filter(|_| is_about_version)?;
    LEGACY.into_iter().find(|&version| supported.contains(&Value::from(version)))
}
