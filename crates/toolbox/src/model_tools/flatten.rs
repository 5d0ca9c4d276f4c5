//! The APIs take only a plain object at the top of a schema. Its branches become one object, with
//! every property that any of them has, and only those required that each way through them needs.

use serde_json::{Value, json};

use super::normalize::distinct;
use crate::schema::{self, Schema};

const BRANCHING: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// References may go in a circle, or multiply at each step.
const MOST_BRANCHES: usize = 1000;
const DEEPEST_BRANCH: usize = 16;

#[derive(Default)]
struct Flat {
    /// The schemas that the branches give each property.
    properties: Vec<(String, Vec<Value>)>,
    required: Vec<Value>,
}

pub(super) fn top_level(root: &mut Value) {
    let is_branching = BRANCHING.iter().chain(&["$ref"]).any(|keyword| root.get(keyword).is_some());
    let flat = is_branching.then(|| flatten(root, root, 0, &mut 0));
    let Value::Object(top) = root else { return };
    if let Some(Flat { properties, required }) = flat {
        let merged = properties.into_iter().map(|(name, schemas)| (name, any_of(schemas)));
        top.insert("properties".into(), merged.collect::<Schema>().into());
        top.insert("required".into(), distinct(required).into());
    }
    top.insert("type".into(), json!("object"));
    top.entry("properties").or_insert_with(|| json!({}));
    top.retain(|keyword, _| !matches!(&**keyword, "$ref" | "enum" | "const" | "not"));
    for keyword in BRANCHING {
        move_to_definitions(root, keyword);
    }
}

fn flatten(root: &Value, schema: &Value, depth: usize, visited: &mut usize) -> Flat {
    *visited += 1;
    if depth > DEEPEST_BRANCH || *visited > MOST_BRANCHES {
        return Flat::default();
    }
    let list = |keyword: &str| schema[keyword].as_array().map_or(&[][..], Vec::as_slice);
    let own = schema["properties"].as_object().into_iter().flatten();
    let mut flat = Flat {
        properties: own.map(|(name, schema)| (name.clone(), vec![schema.clone()])).collect(),
        required: list("required").to_vec(),
    };
    let referred = schema["$ref"].as_str().and_then(|reference| schema::target(root, reference));
    for part in referred.into_iter().chain(list("allOf")) {
        let part = flatten(root, part, depth + 1, visited);
        flat.required.extend(part.required);
        flat.add(part.properties);
    }
    for choices in [list("anyOf"), list("oneOf")] {
        let mut always_required: Option<Vec<Value>> = None;
        for choice in choices {
            let Flat { properties, required } = flatten(root, choice, depth + 1, visited);
            always_required
                .get_or_insert_with(|| required.clone())
                .retain(|name| required.contains(name));
            flat.add(properties);
        }
        flat.required.extend(always_required.unwrap_or_default());
    }
    flat
}

impl Flat {
    fn add(&mut self, properties: Vec<(String, Vec<Value>)>) {
        for (name, schemas) in properties {
            match self.properties.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => known.extend(schemas),
                None => self.properties.push((name, schemas)),
            }
        }
    }
}

fn any_of(schemas: Vec<Value>) -> Value {
    match <[_; 1]>::try_from(distinct(schemas)) {
        Ok([only]) => only,
        Err(several) => json!({"anyOf": several}),
    }
}

/// Takes the branches away from the top, and keeps them for any reference that points into them.
fn move_to_definitions(root: &mut Value, keyword: &str) {
    let Some(branches) = root.as_object_mut().and_then(|top| top.shift_remove(keyword)) else {
        return;
    };
    let old_place = format!("#/{keyword}/");
    if !root.to_string().contains(&old_place) {
        return;
    }
    let name = format!("top-level-{keyword}");
    root["$defs"][&name] = json!({keyword: branches});
    schema::walk(root, &mut |schema| {
        if let Some(Value::String(reference)) = schema.get_mut("$ref")
            && reference.starts_with(&old_place)
        {
            reference.insert_str("#/".len(), &format!("$defs/{name}/"));
        }
    });
}
