//! The revisions of MCP. Up to 2025-11-25 a session opens with `initialize`. From 2026-07-28, which
//! the specification calls modern, there is none, and each request describes its client in `_meta`.

use serde_json::{Value, json};

use crate::Object;

pub(crate) const MODERN: &str = "2026-07-28";
/// Newest first.
pub(crate) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// What the keys of `_meta` that MCP keeps for itself begin with.
pub(crate) const META_PREFIX: &str = "io.modelcontextprotocol/";
pub(crate) const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";

/// How we name ourselves, as a client and as a server.
pub(crate) fn implementation() -> Value {
    json!({"name": "meshling", "version": env!("CARGO_PKG_VERSION")})
}

/// `params` as a modern request has them, from a client with these capabilities.
pub(crate) fn as_modern(params: Object, capabilities: &Value) -> Object {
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

/// Whether a result of `server/discover` offers the modern revision.
pub(crate) fn offers_modern(discovered: &Object) -> bool {
    let offered: Vec<String> = discovered.read("supportedVersions").unwrap_or_default();
    offered.iter().any(|version| version == MODERN)
}
