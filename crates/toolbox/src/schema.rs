//! Walking a JSON Schema.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value};

/// How many schemas in unusual places are followed. Each may be nested in the one before.
const MOST_OUTLYING: usize = 1000;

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

/// Also visits the schemas that only a reference leads to, such as those under OpenAPI's `components`.
pub(crate) fn walk_with_references(root: &mut Value, visit: &mut impl FnMut(&mut Schema)) {
    let mut seen = HashSet::from([String::new()]);
    let mut places = vec![String::new()];
    while let Some(place) = places.pop().filter(|_| seen.len() <= MOST_OUTLYING) {
        let Some(schema) = root.pointer_mut(&place) else { continue };
        walk(schema, &mut |schema| {
            visit(schema);
            let place = schema.get("$ref").and_then(Value::as_str).and_then(pointer_in);
            let is_outlying =
                |place: &String| holds(place.split('/').nth(1).unwrap_or("not")).is_none();
            places.extend(place.filter(|place| is_outlying(place) && seen.insert(place.clone())));
        });
    }
}

/// Whether a keyword's value is of the kind that JSON Schema 2020-12 gives it.
pub(crate) fn is_well_formed(keyword: &str, value: &Value) -> bool {
    let is_schema = |value: &Value| value.is_object() || value.is_boolean();
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    let is_list_of = |is_item: &dyn Fn(&Value) -> bool| {
        value.as_array().is_some_and(|list| list.iter().all(is_item))
    };
    let is_filled = value.as_array().is_some_and(|list| !list.is_empty());
    match (holds(keyword), keyword) {
        (Some(Holds::One), _) => is_schema(value),
        (Some(Holds::List), _) => is_filled && is_list_of(&is_schema),
        (Some(Holds::ByName), _) => {
            value.as_object().is_some_and(|named| named.values().all(is_schema))
        }
        (_, "type") => is_type(value) || (is_filled && is_list_of(&is_type)),
        (_, "required") => is_list_of(&Value::is_string),
        (_, "enum") => is_filled,
        (_, "examples") => value.is_array(),
        (_, "title" | "description" | "format" | "pattern" | "$ref" | "$anchor" | "$comment") => {
            value.is_string()
        }
        (_, "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum") => value.is_number(),
        (_, "multipleOf") => value.as_f64().is_some_and(|factor| factor > 0.0),
        (
            _,
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties",
        ) => value.as_f64().is_some_and(|count| count >= 0.0 && count.fract() == 0.0),
        (_, "uniqueItems" | "deprecated" | "readOnly" | "writeOnly") => value.is_boolean(),
        _ => true,
    }
}

/// Each `$ref` that leads nowhere in the schema itself.
pub(crate) fn broken_references(schema: &mut Value) -> BTreeSet<String> {
    let mut references = Vec::new();
    let mut names = HashSet::new();
    walk_with_references(schema, &mut |schema| {
        let text = |keyword| schema.get(keyword).and_then(Value::as_str);
        references.extend(text("$ref").map(String::from));
        names.extend(text("$anchor").map(|anchor| format!("#{anchor}")));
        // A reference may give an ID whole, or only its last part.
        names.extend(
            text("$id")
                .into_iter()
                .flat_map(|id| [id, id.rsplit('/').next().unwrap_or(id)])
                .map(String::from),
        );
    });
    let is_named = |reference: &str| {
        let resource = reference.split_once("#/").map_or(reference, |(resource, _)| resource);
        !resource.is_empty() && names.contains(resource)
    };
    let is_broken =
        |reference: &String| target(schema, reference).is_none() && !is_named(reference);
    references.into_iter().filter(is_broken).collect()
}

/// What a reference such as `#/$defs/Point` points to.
pub(crate) fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&pointer_in(reference)?)
}

fn pointer_in(reference: &str) -> Option<String> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
    Some(pointer.decode_utf8().ok()?.into())
}
