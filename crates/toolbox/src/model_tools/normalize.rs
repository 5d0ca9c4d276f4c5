//! One schema, without those inside it, as JSON Schema 2020-12 and the model APIs demand it.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{
    pattern,
    schema::{self, Holds, Schema, TYPES},
};

pub(super) fn one_schema(schema: &mut Schema) {
    from_older_drafts(schema);
    schema.retain(|keyword, value| mend(keyword, value));
    let is_array = match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|name| name == "array"),
        name => name.is_some_and(|name| name == "array"),
    };
    if is_array && !schema.get("items").is_some_and(Value::is_object) {
        schema.insert("items".into(), json!({}));
    }
}

fn from_older_drafts(schema: &mut Schema) {
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema.get(exclusive) == Some(&Value::Bool(true))
            && let Some(bound) = schema.shift_remove(bound)
        {
            schema.insert(exclusive.into(), bound);
        }
    }
    if schema.get("items").is_some_and(Value::is_array) {
        let tuple = schema.shift_remove("items").unwrap_or_default();
        schema.insert("prefixItems".into(), tuple);
        if let Some(rest) = schema.shift_remove("additionalItems") {
            schema.insert("items".into(), rest);
        }
    }
    // Draft 3 marks each required property in its own schema.
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let marked = properties.filter(|(_, property)| property["required"] == true);
    let mut required: Vec<Value> = marked.map(|(name, _)| json!(name)).collect();
    if !required.is_empty() {
        required.extend(
            schema.get("required").and_then(Value::as_array).into_iter().flatten().cloned(),
        );
        schema.insert("required".into(), required.into());
    }
}

/// Returns whether the keyword can stay.
fn mend(keyword: &str, value: &mut Value) -> bool {
    match (keyword, schema::holds(keyword), &mut *value) {
        // The APIs read every schema as one draft, and as one document.
        ("$schema" | "$id", ..) => return false,
        ("type", ..) => return mend_type(value),
        ("pattern", _, Value::String(text)) => return pattern::suits_python(text),
        ("required", _, Value::Array(names)) => {
            *names = distinct(names.drain(..).filter(Value::is_string))
        }
        (_, Some(Holds::List), Value::Array(list)) => list.iter_mut().for_each(to_schema),
        (_, Some(Holds::ByName), Value::Object(named)) => {
            named.retain(|name, _| keyword != "patternProperties" || pattern::suits_python(name));
            named.values_mut().for_each(to_schema);
        }
        _ => {}
    }
    schema::is_well_formed(keyword, value)
}

/// A bare word where a schema belongs is taken for its type.
fn to_schema(value: &mut Value) {
    match value {
        Value::Object(_) => {}
        Value::Bool(false) => *value = json!({"not": {}}),
        Value::String(name) => *value = json!({"type": name}),
        _ => *value = json!({}),
    }
}

/// Some servers give their own language's names for types. One that is unknown allows anything.
fn mend_type(value: &mut Value) -> bool {
    let standard = |name: &Value| {
        let name = name.as_str()?.to_lowercase();
        let name = match &*name {
            "str" => "string",
            "int" | "long" => "integer",
            "float" | "double" => "number",
            "bool" => "boolean",
            "list" => "array",
            "dict" => "object",
            other => other,
        };
        TYPES.contains(&name).then(|| json!(name))
    };
    let mended = match &*value {
        Value::Array(names) if !names.is_empty() => names
            .iter()
            .map(standard)
            .collect::<Option<Vec<_>>>()
            .map(|names| distinct(names).into()),
        name => standard(name),
    };
    mended.map(|mended| *value = mended).is_some()
}

pub(super) fn distinct(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut seen = HashSet::new();
    values.into_iter().filter(|value| seen.insert(value.to_string())).collect()
}
