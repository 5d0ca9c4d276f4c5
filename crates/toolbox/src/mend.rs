//! The official clients refuse a whole list of tools for one definition that breaks MCP's schema.
//! So what they would refuse is mended or dropped, and all else stays as its server wrote it.

use meshling_mcp_relay::{Json, Object};
use serde_json::{Value, json};

use crate::schema;

pub(crate) fn tool(mut tool: Object) -> Object {
    tool.retain(|member, value| match member {
        "title" | "description" => is_string(value),
        "inputSchema" => edit(value, input_schema),
        "outputSchema" => edit(value, members_of_schema) && can_be_compiled(value),
        "annotations" => edit(value, annotations),
        "execution" => edit(value, execution),
        "icons" => value.parse::<Value>().is_ok_and(|icons| are_icons(&icons)),
        "_meta" => value.is_object(),
        _ => true,
    });
    if tool.get("inputSchema").is_none() {
        tool.set("inputSchema", json!({"type": "object"}));
    }
    tool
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

/// The TypeScript client compiles every output schema as it lists the tools.
fn can_be_compiled(schema: &Json) -> bool {
    schema.parse().is_ok_and(|mut schema| {
        schema::has_only_known_types(&mut schema) && schema::broken_reference(&mut schema).is_none()
    })
}

fn is_string(json: &Json) -> bool {
    json.as_str().starts_with('"')
}
