//! Since 2026-07-28, a request repeats parts of its body in headers, for proxies to route by.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::PROTOCOL_VERSION;
use crate::{
    Json, Object,
    message::{CALL, GET_PROMPT, Message},
    revision::META_VERSION,
};

const ANNOTATION: &str = "x-mcp-header";

/// For each tool that has any: its headers, and where in the arguments each one's value is.
#[derive(Default)]
pub(super) struct Mirrors(HashMap<String, Vec<Mirror>>);

type Mirror = (HeaderName, Vec<String>);

impl Mirrors {
    /// Notes what a page of tools asks for, and takes out each tool that asks for the impossible.
    pub(super) fn learn(&mut self, page: &mut Object) {
        // Most pages have nothing to note or to forget, and are not worth parsing.
        let matters = |tools: &&Json| !self.0.is_empty() || tools.as_str().contains(ANNOTATION);
        let tools = page.get("tools").filter(matters);
        let Some(mut tools) = tools.and_then(Json::to_items) else { return };
        let listed = tools.len();
        tools.retain(|tool| tool.to_object().is_none_or(|tool| self.learn_tool(&tool)));
        if tools.len() < listed {
            page.set("tools", Json::from_iter(tools));
        }
    }

    /// Returns whether the tool is valid.
    fn learn_tool(&mut self, tool: &Object) -> bool {
        let name: String = tool.read("name").unwrap_or_default();
        self.0.remove(&name);
        let Some(mirrors) = mirrors_of(tool) else {
            tracing::warn!(tool = name, "left out a tool with an invalid {ANNOTATION}");
            return false;
        };
        if !mirrors.is_empty() {
            self.0.insert(name, mirrors);
        }
        true
    }

    /// None for a message of an older revision, which names no version.
    pub(super) fn headers(&self, message: &Message) -> HeaderMap {
        let (Some(method), Some(params)) = (message.method(), message.params()) else {
            return HeaderMap::new();
        };
        let mut headers: HeaderMap = standard(method, params).collect();
        let tool = params.read::<String>("name").filter(|_| method == CALL && !headers.is_empty());
        for (header, path) in tool.and_then(|tool| self.0.get(&tool)).into_iter().flatten() {
            headers.extend(value_at(path, params).map(|value| (header.clone(), value)));
        }
        headers
    }
}

/// The headers that every modern request has, and no older one.
fn standard(
    method: &str,
    params: &Object,
) -> impl Iterator<Item = (HeaderName, HeaderValue)> + use<> {
    let version = params.object("_meta").and_then(|mut meta| meta.remove(META_VERSION));
    let values = version.map(|version| {
        let subject = match method {
            CALL | GET_PROMPT => params.get("name"),
            "tasks/get" | "tasks/update" | "tasks/cancel" => params.get("taskId"),
            _ => params.get("uri"),
        };
        [
            (PROTOCOL_VERSION, encoded(&version)),
            (HeaderName::from_static("mcp-method"), encoded(&json!(method).into())),
            (HeaderName::from_static("mcp-name"), subject.and_then(encoded)),
        ]
    });
    values.into_iter().flatten().filter_map(|(header, value)| Some((header, value?)))
}

/// The first header of a modern request that does not repeat its body.
pub(crate) fn mismatch(headers: &HeaderMap, method: &str, params: &Object) -> Option<HeaderName> {
    standard(method, params)
        .find(|(name, expected)| !has(headers, name, Some(expected)))
        .map(|(name, _)| name)
}

/// The first header that `tool` asks for and that does not repeat its argument.
pub(crate) fn mismatch_in_call(
    headers: &HeaderMap,
    tool: &Json,
    params: &Object,
) -> Option<HeaderName> {
    let tool = Some(tool).filter(|tool| tool.as_str().contains(ANNOTATION))?.to_object()?;
    let differs = |(name, path): &Mirror| !has(headers, name, value_at(path, params).as_ref());
    mirrors_of(&tool)?.into_iter().find(differs).map(|(name, _)| name)
}

fn has(headers: &HeaderMap, name: &HeaderName, expected: Option<&HeaderValue>) -> bool {
    headers.get(name).map(decoded) == expected.map(decoded)
}

/// `None` if the tool asks for the impossible.
fn mirrors_of(tool: &Object) -> Option<Vec<Mirror>> {
    let schema = tool.get("inputSchema").filter(|schema| schema.as_str().contains(ANNOTATION));
    let mut mirrors = Vec::new();
    if let Some(schema) = schema.and_then(|schema| schema.parse().ok()) {
        collect(&schema, &mut Vec::new(), &mut mirrors)?;
    }
    Some(mirrors)
}

fn value_at(path: &[String], params: &Object) -> Option<HeaderValue> {
    let arguments = params.get("arguments").cloned();
    encoded(&path.iter().fold(arguments, |json, name| json?.to_object()?.remove(name))?)
}

/// The text of a header, which may have come in base64.
fn decoded(value: &HeaderValue) -> Option<Vec<u8>> {
    let text = value.as_bytes().trim_ascii();
    match text.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(wrapped) => STANDARD.decode(wrapped).ok(),
        None => Some(text.to_vec()),
    }
}

fn collect(schema: &Value, path: &mut Vec<String>, mirrors: &mut Vec<Mirror>) -> Option<()> {
    if let Some(name) = schema.get(ANNOTATION) {
        let header =
            format!("mcp-param-{}", name.as_str().filter(|name| !name.is_empty())?).parse().ok()?;
        let is_plain = matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean"));
        if !is_plain || mirrors.iter().any(|(taken, _)| *taken == header) {
            return None;
        }
        mirrors.push((header, path.clone()));
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(name.clone());
        collect(property, path, mirrors)?;
        path.pop();
    }
    Some(())
}

/// Text that a header could not carry unchanged goes in base64.
fn encoded(value: &Json) -> Option<HeaderValue> {
    let text = match value.parse().ok()? {
        Value::String(text) => text,
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return None,
    };
    let looks_wrapped = text.starts_with("=?base64?") && text.ends_with("?=");
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !looks_wrapped;
    if is_plain { text } else { format!("=?base64?{}?=", STANDARD.encode(text)) }.try_into().ok()
}
