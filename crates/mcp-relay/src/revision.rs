//! The revisions of MCP. Up to 2025-11-25 a session opens with `initialize`. From 2026-07-28, which
//! the specification calls modern, there is none, and each request describes its client in `_meta`.

use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use crate::{Object, message::RpcError};

pub(crate) const MODERN: &str = "2026-07-28";
/// Newest first.
pub(crate) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// What the keys of `_meta` that MCP keeps for itself begin with.
pub(crate) const META_PREFIX: &str = "io.modelcontextprotocol/";
pub(crate) const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const META_LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub(crate) const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";

pub(crate) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// How we name ourselves, as a client and as a server.
pub(crate) fn implementation() -> Value {
    json!({"name": "meshling", "version": env!("CARGO_PKG_VERSION")})
}

/// `params` as a modern request has them, from a client with these capabilities.
pub(crate) fn as_modern(params: Object, capabilities: &Object) -> Object {
    let meta = params.object("_meta").unwrap_or_default();
    let meta = meta
        .with(META_VERSION, json!(MODERN))
        .with(META_CLIENT, implementation())
        .with(META_CAPABILITIES, capabilities.clone());
    params.with("_meta", meta)
}

/// The revision that a modern request names.
pub(crate) fn named_in(params: &Object) -> Option<String> {
    params.object("_meta")?.read(META_VERSION)
}

/// Whether a request with this `_meta` is modern. It is an error if it names a revision that we do not know.
pub(crate) fn is_modern(meta: &Object) -> Result<bool, RpcError> {
    let Some(version) = meta.read::<String>(META_VERSION) else { return Ok(false) };
    if LEGACY.contains(&&*version) {
        return Ok(false);
    }
    if version != MODERN {
        let error =
            RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version");
        return Err(error.with_data(json!({"supported": supported(), "requested": version})));
    }
    match meta.get(META_CAPABILITIES) {
        Some(capabilities) if capabilities.is_object() => Ok(true),
        _ => Err(RpcError::invalid_params(format!("_meta must have {META_CAPABILITIES}"))),
    }
}

/// Every revision that we know, newest first.
pub(crate) fn supported() -> Value {
    [MODERN].into_iter().chain(LEGACY).collect()
}

/// The revision with which an `initialize` with these parameters is answered.
pub(crate) fn agreed_for(opening: &Object) -> &'static str {
    let wanted: String = opening.read("protocolVersion").unwrap_or_default();
    LEGACY.into_iter().find(|&known| known == wanted).unwrap_or(LEGACY[0])
}

/// Whether a result of `server/discover` offers the modern revision.
pub(crate) fn offers_modern(discovered: &Object) -> bool {
    let offered: Vec<String> = discovered.read("supportedVersions").unwrap_or_default();
    offered.iter().any(|version| version == MODERN)
}
