//! Since 2026-07-28, a request repeats parts of its body in headers, for proxies to route by.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::PROTOCOL_VERSION;

const ANNOTATION: &str = "x-mcp-header";

/// For each tool that has any: its headers, and where in the arguments each one's value is.
#[derive(Default)]
pub(super) struct Mirrors(HashMap<String, Vec<Mirror>>);

type Mirror = (HeaderName, Vec<String>);

impl Mirrors {
    /// Notes what a page of tools asks for, and takes out each tool that asks for the impossible.
    pub(super) fn learn(&mut self, page: &mut Value) {
        let Some(tools) = page.get_mut("tools").and_then(Value::as_array_mut) else { return };
        tools.retain(|tool| {
            let (name, mut mirrors) = (tool["name"].as_str().unwrap_or_default(), Vec::new());
            let is_valid = collect(&tool["inputSchema"], &mut Vec::new(), &mut mirrors).is_some();
            self.0.remove(name);
            if !is_valid {
                tracing::warn!(tool = name, "left out a tool with an invalid {ANNOTATION}");
            } else if !mirrors.is_empty() {
                self.0.insert(name.into(), mirrors);
            }
            is_valid
        });
    }

    /// None for a message of an older revision, which names no version.
    pub(super) fn headers(&self, message: &Value) -> HeaderMap {
        let params = &message["params"];
        let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
        let (subject, mirrors) = match message["method"].as_str() {
            _ if version.is_null() => return HeaderMap::new(),
            Some("tools/call") => {
                (&params["name"], params["name"].as_str().and_then(|name| self.0.get(name)))
            }
            Some("prompts/get") => (&params["name"], None),
            _ => (&params["uri"], None),
        };
        let named = HeaderName::from_static;
        let standard = [
            (PROTOCOL_VERSION, version),
            (named("mcp-method"), &message["method"]),
            (named("mcp-name"), subject),
        ];
        let arguments = mirrors.into_iter().flatten().map(|(header, path)| {
            (header.clone(), path.iter().fold(&params["arguments"], |value, name| &value[name]))
        });
        standard
            .into_iter()
            .chain(arguments)
            .filter_map(|(header, value)| Some((header, encoded(value)?)))
            .collect()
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
fn encoded(value: &Value) -> Option<HeaderValue> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return None,
    };
    let looks_wrapped = text.starts_with("=?base64?") && text.ends_with("?=");
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !looks_wrapped;
    if is_plain { text } else { format!("=?base64?{}?=", STANDARD.encode(text)) }.try_into().ok()
}
