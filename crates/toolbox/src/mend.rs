//! The official clients refuse a whole list for one definition that breaks MCP's schema.
//! So what they would refuse is mended or dropped, and all else stays as its server wrote it.

use meshling_mcp_relay::{Json, Object};
use serde_json::{Value, json};

use crate::{pattern, schema};

const KNOWN: [&str; 9] = [
    "name",
    "title",
    "description",
    "inputSchema",
    "outputSchema",
    "annotations",
    "execution",
    "icons",
    "_meta",
];
/// As deep as serde_json reads. The Python client's parser gives up not far beyond.
const DEEPEST: usize = 128;

/// The definition, under the name that it has in the catalogue.
pub(crate) fn tool(name: &str, mut tool: Object) -> Object {
    tool.set("name", json!(name));
    tool.retain(|member, value| {
        let can_stay = !is_too_deep(value) && mend_member(member, value);
        if !can_stay && !value.is_null() {
            tracing::warn!(tool = name, member, "left out a member that MCP clients would refuse");
        }
        can_stay
    });
    if tool.get("inputSchema").is_none() {
        tool.set("inputSchema", json!({"type": "object"}));
    }
    tool
}

/// A prompt, a resource or a template. A pinned one keeps no text that its pin does not cover.
pub(crate) fn item(mut item: Object, own_name: &str, is_pinned: bool) -> Object {
    item.retain(|member, value| match member {
        _ if is_too_deep(value) => false,
        "name" | "title" | "description" | "mimeType" | "uri" | "uriTemplate" => is_string(value),
        "size" => value.parse::<u64>().is_ok(),
        "arguments" => value.to_items().is_some_and(|mut arguments| {
            arguments.retain_mut(|argument| edit(argument, prompt_argument) && has_name(argument));
            *value = arguments.into_iter().collect();
            true
        }),
        _ if is_pinned => false,
        "annotations" => edit(value, |hints| hints.retain(|_, hint| !hint.is_null())),
        "icons" | "_meta" => mend_member(member, value),
        _ => true,
    });
    if item.get("name").is_none() {
        item.set("name", json!(own_name));
    }
    item
}

fn prompt_argument(argument: &mut Object) {
    argument.retain(|member, value| match member {
        "name" | "title" | "description" => is_string(value),
        "required" => value.parse::<bool>().is_ok(),
        _ => true,
    });
}

fn has_name(argument: &Json) -> bool {
    argument.to_object().is_some_and(|argument| argument.get("name").is_some())
}

/// Returns whether it can stay.
fn mend_member(member: &str, value: &mut Json) -> bool {
    match member {
        "name" | "title" | "description" => is_string(value),
        "inputSchema" => edit(value, input_schema),
        "outputSchema" => edit(value, members_of_schema) && can_be_compiled(value),
        "annotations" => edit(value, annotations),
        "execution" => edit(value, execution),
        "icons" => value.parse::<Value>().is_ok_and(|icons| are_icons(&icons)),
        "_meta" => value.is_object(),
        // Go would take `Name` for `name`.
        _ => !KNOWN.iter().any(|known| known.eq_ignore_ascii_case(member)),
    }
}

fn is_too_deep(json: &Json) -> bool {
    let brackets = json.as_str().bytes().filter(|byte| b"[{".contains(byte)).count();
    brackets >= DEEPEST && json.parse::<Value>().is_err()
}

/// Applies `change` to `json`, and returns whether that is an object.
fn edit(json: &mut Json, change: fn(&mut Object)) -> bool {
    let Some(before) = json.to_object() else { return false };
    let mut after = before.clone();
    change(&mut after);
    if after != before {
        *json = after.into();
    }
    true
}

fn input_schema(schema: &mut Object) {
    if schema.read::<String>("type").as_deref() != Some("object") {
        schema.set("type", json!("object"));
    }
    members_of_schema(schema);
}

fn members_of_schema(schema: &mut Object) {
    schema.retain(|keyword, value| match keyword {
        "$schema" => is_string(value),
        "properties" => edit(value, properties),
        "required" => value.to_items().is_some_and(|names| {
            if !names.iter().all(is_string) {
                *value = names.into_iter().filter(is_string).collect();
            }
            true
        }),
        _ => true,
    });
}

/// The TypeScript client takes no boolean for a schema here.
fn properties(properties: &mut Object) {
    properties.retain(|_, schema| {
        if !schema.is_object() {
            *schema =
                if schema.as_str() == "false" { json!({"not": {}}) } else { json!({}) }.into();
        }
        true
    });
}

fn annotations(annotations: &mut Object) {
    annotations.retain(|name, value| match name {
        "title" => is_string(value),
        "readOnlyHint" | "destructiveHint" | "idempotentHint" | "openWorldHint" => {
            matches!(value.as_str(), "true" | "false")
        }
        _ => true,
    });
}

fn execution(execution: &mut Object) {
    let is_known = |support: String| matches!(&*support, "forbidden" | "optional" | "required");
    execution.retain(|name, value| name != "taskSupport" || value.parse().is_ok_and(is_known));
}

fn are_icons(icons: &Value) -> bool {
    let is_icon = |icon: &Value| {
        let are_strings = |sizes: &Vec<Value>| sizes.iter().all(Value::is_string);
        icon["src"].is_string()
            && icon.get("mimeType").is_none_or(Value::is_string)
            && icon.get("sizes").is_none_or(|sizes| sizes.as_array().is_some_and(are_strings))
            && icon.get("theme").is_none_or(|theme| theme == "light" || theme == "dark")
    };
    icons.as_array().is_some_and(|icons| icons.iter().all(is_icon))
}

/// The TypeScript client compiles every output schema with Ajv as it lists the tools.
fn can_be_compiled(json: &Json) -> bool {
    let Ok(mut whole) = json.parse() else { return false };
    let mut is_sound = true;
    schema::walk_with_references(&mut whole, &mut |schema| {
        is_sound &= schema.iter().all(|(keyword, value)| match (&**keyword, value) {
            ("pattern", Value::String(text)) => pattern::suits_javascript(text),
            ("patternProperties", Value::Object(named)) => {
                named.keys().all(|text| pattern::suits_javascript(text))
            }
            ("items", Value::Array(_)) => true,
            ("id", _) => false,
            ("nullable", _) => value.is_boolean() && schema.contains_key("type"),
            _ => schema::is_well_formed(keyword, value),
        });
    });
    is_sound && schema::broken_references(&mut whole).is_empty()
}

fn is_string(json: &Json) -> bool {
    json.as_str().starts_with('"')
}
