//! A result may have come from a server of one revision, and go to a client of another. These are
//! the least changes with which the official clients take it.

use serde_json::{Value, json};

use crate::{
    Json, Object,
    message::{CALL, DISCOVER, LIST_TOOLS},
    revision::{self, META_SERVER},
};

const OPTIONAL: [&str; 10] = [
    "_meta",
    "annotations",
    "audience",
    "description",
    "icons",
    "lastModified",
    "mimeType",
    "priority",
    "size",
    "title",
];

pub(super) fn for_client(method: &str, mut result: Object, is_modern: bool) -> Object {
    if method == CALL {
        complete_tool_result(&mut result);
    }
    if is_modern {
        fill(&mut result, "resultType", json!("complete"));
        if method == DISCOVER || method.ends_with("/list") {
            fill(&mut result, "ttlMs", json!(0));
            fill(&mut result, "cacheScope", json!("private"));
        }
        let meta = result.object("_meta").unwrap_or_default();
        return result.with("_meta", meta.with(META_SERVER, revision::implementation()));
    }
    result.retain(|name, value| (name, value.as_str()) != ("resultType", r#""complete""#));
    match method {
        CALL => keep_structured_content_an_object(&mut result),
        LIST_TOOLS => keep_output_schemas_of_objects(&mut result),
        _ => {}
    }
    result
}

/// Some servers leave out `content`, or write `null` for a member that they mean to leave out.
fn complete_tool_result(result: &mut Object) {
    result.retain(|name, value| match name {
        "content" | "isError" => !value.is_null(),
        "_meta" => value.is_object(),
        _ => true,
    });
    fill(result, "content", json!([]));
    let content = result.get("content").filter(|content| has_null_member(content));
    if let Some(blocks) = content.and_then(Json::to_items) {
        let mended: Vec<_> = blocks.iter().map(block_without_nulls).collect();
        if mended != blocks {
            result.set("content", Json::from_iter(mended));
        }
    }
}

/// Quick, and wrong only in saying yes. In JSON inside a text, the quote would have a `\` before it.
fn has_null_member(json: &Json) -> bool {
    let text = json.as_str();
    memchr::memmem::find_iter(text.as_bytes(), "null").any(|at| {
        let before =
            text[..at].trim_ascii_end().strip_suffix(':').unwrap_or_default().trim_ascii_end();
        before.ends_with('"') && !before.ends_with(r#"\""#)
    })
}

fn block_without_nulls(block: &Json) -> Json {
    let kind = block.to_object().and_then(|block| block.read::<String>("type")).unwrap_or_default();
    match &*kind {
        "text" | "image" | "audio" | "resource" | "resource_link" => without_nulls(block, 1),
        _ => block.clone(),
    }
}

/// Only for the optional members that MCP defines, down to `depth` levels below `json`.
fn without_nulls(json: &Json, depth: usize) -> Json {
    let Some(before) = json.to_object() else { return json.clone() };
    let mut after = before.clone();
    after.retain(|name, value| {
        if depth > 0 && matches!(name, "annotations" | "resource") {
            *value = without_nulls(value, depth - 1);
        }
        !(value.is_null() && OPTIONAL.contains(&name))
    });
    if after == before { json.clone() } else { after.into() }
}

/// Before 2026-07-28 it can be nothing else, so any other value goes as text.
fn keep_structured_content_an_object(result: &mut Object) {
    if result.get("structuredContent").is_none_or(Json::is_object) {
        return;
    }
    let Some(value) = result.remove("structuredContent").filter(|value| !value.is_null()) else {
        return;
    };
    let mut blocks = result.get("content").and_then(Json::to_items).unwrap_or_default();
    let says_it = |block: &Json| {
        let text: Option<String> = block.to_object().and_then(|block| block.read("text"));
        text.is_some_and(|text| {
            value
                .parse::<Value>()
                .is_ok_and(|value| value == text || text.parse::<Value>().ok() == Some(value))
        })
    };
    if !blocks.iter().any(says_it) {
        blocks.push(json!({"type": "text", "text": value.as_str()}).into());
        result.set("content", Json::from_iter(blocks));
    }
}

fn keep_output_schemas_of_objects(page: &mut Object) {
    let listed = page.get("tools").filter(|tools| tools.as_str().contains("outputSchema"));
    let Some(tools) = listed.and_then(Json::to_items) else { return };
    let trimmed = |json: Json| {
        let Some(mut tool) = json.to_object() else { return json };
        let kind = tool.object("outputSchema").map(|schema| schema.read::<String>("type"));
        if kind.is_none_or(|kind| kind.as_deref() == Some("object")) {
            return json;
        }
        tool.remove("outputSchema");
        tool.into()
    };
    page.set("tools", tools.into_iter().map(trimmed).collect::<Json>());
}

fn fill(result: &mut Object, name: &str, value: Value) {
    if result.get(name).is_none() {
        result.set(name, value);
    }
}
