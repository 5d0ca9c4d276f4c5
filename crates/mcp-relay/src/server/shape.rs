//! A result may have come from a server of one revision, and go to a client of another. These are
//! the least changes with which the official clients take it.

use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use crate::{
    About, Json, Object,
    message::{Answer, CALL, DISCOVER, LIST_TOOLS, READ, RpcError, SAMPLE},
    result::task_id,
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

/// The result of `initialize`. A client that `is_shared` with others may not list tasks.
pub(super) fn initialized(mut about: About, version: &str, is_shared: bool) -> Object {
    if let Some(mut tasks) = about.capabilities.object("tasks").filter(|_| is_shared) {
        tasks.remove("list");
        about.capabilities.set("tasks", tasks);
    }
    described(&about).with("protocolVersion", json!(version)).with("serverInfo", about.server)
}

/// The result of `server/discover`.
pub(super) fn discovered(mut about: About) -> Object {
    // It is the older revision's kind, and such a task is waited for on a modern client's behalf.
    about.capabilities.remove("tasks");
    let meta = Object::new().with(META_SERVER, about.server.clone());
    described(&about).with("supportedVersions", revision::supported()).with("_meta", meta)
}

fn described(about: &About) -> Object {
    let result = Object::new().with("capabilities", about.capabilities.clone());
    match &about.instructions {
        Some(instructions) => result.with("instructions", json!(instructions)),
        None => result,
    }
}

pub(super) fn for_client(
    method: &str,
    answer: Answer,
    is_modern: bool,
    allows_sampling: bool,
) -> Answer {
    match answer {
        Ok(result) if !allows_sampling && asks_for_sampling(&result) => Err(RpcError::internal(
            "the server asks to use the client's model, which is turned off",
        )),
        Ok(result) if is_modern => Ok(for_modern_client(method, result)),
        Ok(result) => Ok(for_older_client(method, result)),
        Err(error)
            if is_modern && method == READ && error.code() == ErrorCode::RESOURCE_NOT_FOUND =>
        {
            Err(error.with_code(ErrorCode::INVALID_PARAMS))
        }
        Err(error) => Err(error),
    }
}

fn asks_for_sampling(result: &Object) -> bool {
    let method_of = |request: &Json| request.to_object()?.read::<String>("method");
    let requests = result.object("inputRequests").unwrap_or_default();
    requests.members().any(|(_, request)| method_of(request).as_deref() == Some(SAMPLE))
}

fn for_modern_client(method: &str, mut result: Object) -> Object {
    if result.get("resultType").is_none_or(|kind| kind.as_str() == r#""complete""#) {
        if method == CALL {
            complete_tool_result(&mut result);
        } else if matches!(method, DISCOVER | READ) || method.ends_with("/list") {
            fill(&mut result, "ttlMs", json!(0));
            fill(&mut result, "cacheScope", json!("private"));
        }
    }
    fill(&mut result, "resultType", json!("complete"));
    let mut meta = result.object("_meta").unwrap_or_default();
    fill(&mut meta, META_SERVER, revision::implementation());
    result.with("_meta", meta)
}

fn for_older_client(method: &str, mut result: Object) -> Object {
    if method == CALL && task_id(&result).is_none() {
        complete_tool_result(&mut result);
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
