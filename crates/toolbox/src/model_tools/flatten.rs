//! The APIs take only a plain object at the top of a schema. Its branches become one object, with
//! every property that any of them has, and only those required that each way through them needs.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::normalize::distinct;
use crate::schema::{self, Schema};

const BRANCHING: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// References may go in a circle, or multiply at each step.
const MOST_STEPS: usize = 100_000;
const DEEPEST_BRANCH: usize = 16;

/// What has been found in the branches so far.
#[derive(Default)]
struct Merger<'a> {
    names: Vec<&'a str>,
    /// The schemas that the branches give each property.
    properties: HashMap<&'a str, Vec<&'a Value>>,
    merged: HashSet<*const Value>,
    steps: usize,
}

pub(super) fn top_level(root: &mut Value) {
    if BRANCHING.iter().chain(&["$ref"]).any(|keyword| root.get(keyword).is_some()) {
        let mut merger = Merger::default();
        let required = json!(merger.merge(root, root, 0));
        root["properties"] = merger.into_properties().into();
        root["required"] = required;
    }
    let Value::Object(top) = root else { return };
    top.insert("type".into(), json!("object"));
    top.entry("properties").or_insert_with(|| json!({}));
    top.retain(|keyword, _| !matches!(&**keyword, "$ref" | "enum" | "const" | "not"));
    for keyword in BRANCHING {
        move_to_definitions(root, keyword);
    }
}

impl<'a> Merger<'a> {
    /// Takes in the properties of `schema` and of its branches, and returns those that it requires.
    fn merge(&mut self, root: &'a Value, schema: &'a Value, depth: usize) -> BTreeSet<&'a str> {
        let list = |keyword: &str| schema[keyword].as_array().map_or(&[][..], Vec::as_slice);
        self.steps += 1 + list("required").len();
        if depth > DEEPEST_BRANCH || self.steps > MOST_STEPS {
            return BTreeSet::new();
        }
        let is_new = self.merged.insert(schema);
        for (name, property) in
            schema["properties"].as_object().filter(|_| is_new).into_iter().flatten()
        {
            let known = self.properties.entry(name).or_default();
            self.names.extend(known.is_empty().then_some(&**name));
            known.push(property);
        }
        let mut required: BTreeSet<_> = list("required").iter().filter_map(Value::as_str).collect();
        let referred =
            schema["$ref"].as_str().and_then(|reference| schema::target(root, reference));
        for part in referred.into_iter().chain(list("allOf")) {
            required.extend(self.merge(root, part, depth + 1));
        }
        for choices in [list("anyOf"), list("oneOf")] {
            let each = choices.iter().map(|choice| self.merge(root, choice, depth + 1));
            required.extend(each.reduce(|one, other| &one & &other).unwrap_or_default());
        }
        required
    }

    fn into_properties(self) -> Schema {
        let property = |&name: &&str| {
            (name.into(), any_of(self.properties[name].iter().copied().cloned().collect()))
        };
        self.names.iter().map(property).collect()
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
