//! A result may have come from a server of one revision, and go to a client of another. These are
//! the least changes with which the official clients take it.

use serde_json::{Value, json};

use crate::{
    Json, Object,
    message::{CALL, DISCOVER, LIST_TOOLS},
};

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
        return result;
    }
    result.retain(|name, value| (name, value.as_str()) != ("resultType", r#""complete""#));
    match method {
        CALL => keep_structured_content_an_object(&mut result),
        LIST_TOOLS => keep_output_schemas_of_objects(&mut result),
        _ => {}
    }
    result
}

/// Some servers write `null` for a member that they mean to leave out, or leave out `content`.
fn complete_tool_result(result: &mut Object) {
    result.retain(|name, value| {
        !(value.is_null() && matches!(name, "content" | "isError" | "_meta"))
    });
    fill(result, "content", json!([]));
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
        text.is_some_and(|text| text == value.as_str())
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
