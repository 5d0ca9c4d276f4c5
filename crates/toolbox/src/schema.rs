//! Walking a JSON Schema.

use serde_json::{Map, Value};

pub(crate) type Schema = Map<String, Value>;

pub(crate) const TYPES: [&str; 7] =
    ["array", "boolean", "integer", "null", "number", "object", "string"];

/// What a keyword's value is made of, if that is schemas.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holds {
    One,
    List,
    ByName,
}

pub(crate) fn holds(keyword: &str) -> Option<Holds> {
    match keyword {
        "items"
        | "additionalItems"
        | "unevaluatedItems"
        | "contains"
        | "additionalProperties"
        | "unevaluatedProperties"
        | "propertyNames"
        | "not"
        | "if"
        | "then"
        | "else" => Some(Holds::One),
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Some(Holds::List),
        "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
            Some(Holds::ByName)
        }
        _ => None,
    }
}

/// Visits `schema`, and then each schema that is left inside it. Data such as a `default` is not one.
pub(crate) fn walk(schema: &mut Value, visit: &mut impl FnMut(&mut Schema)) {
    let Value::Object(schema) = schema else { return };
    visit(schema);
    for (keyword, value) in schema {
        match (holds(keyword), value) {
            (None, _) => {}
            (Some(Holds::ByName), Value::Object(named)) => {
                named.values_mut().for_each(|inner| walk(inner, visit));
            }
            (_, Value::Array(list)) => list.iter_mut().for_each(|inner| walk(inner, visit)),
            (_, inner) => walk(inner, visit),
        }
    }
}

pub(crate) fn has_only_known_types(schema: &mut Value) -> bool {
    let is_known = |name: &Value| TYPES.iter().any(|known| name == known);
    let mut are_known = true;
    walk(schema, &mut |schema| match schema.get("type") {
        Some(Value::Array(names)) => are_known &= names.iter().all(is_known),
        Some(name) => are_known &= is_known(name),
        None => {}
    });
    are_known
}

/// The first `$ref` that leads nowhere in the schema itself.
pub(crate) fn broken_reference(schema: &mut Value) -> Option<String> {
    let mut references = Vec::new();
    let mut names = Vec::new();
    walk(schema, &mut |schema| {
        let text = |keyword| schema.get(keyword).and_then(Value::as_str);
        references.extend(text("$ref").map(String::from));
        names.extend(text("$anchor").map(|anchor| format!("#{anchor}")));
        names.extend(text("$id").map(String::from));
    });
    let is_named = |reference: &str| {
        let resource = reference.split_once("#/").map_or(reference, |(resource, _)| resource);
        !resource.is_empty() && names.iter().any(|name| name.ends_with(resource))
    };
    references
        .into_iter()
        .find(|reference| target(schema, reference).is_none() && !is_named(reference))
}

/// What a reference such as `#/$defs/Point` points to.
pub(crate) fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
    root.pointer(&pointer.decode_utf8().ok()?)
}
