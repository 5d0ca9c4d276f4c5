//! The digest of a tool's definition, which is stored in files of pins.

use meshling_mcp_relay::{Object, Tool};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

pub(crate) type Digest = [u8; 32];

/// It covers the members that a model reads. A pinned tool is served with no unknown ones.
pub(crate) fn of(tool: &Tool) -> Digest {
    hash(&covered(tool))
}

/// In hex, of what a model reads of a prompt, a resource or instructions. Its name may differ between
/// toolboxes, and is the key of its pin anyway, unless it is a resource's.
pub(crate) fn of_item(item: &Object) -> String {
    let has_uri = item.get("uri").or(item.get("uriTemplate")).is_some();
    let members = ["title", "description", "arguments", "mimeType"]
        .into_iter()
        .chain(has_uri.then_some("name"));
    let mut definition: Value =
        members.map(|member| item.read::<Value>(member).unwrap_or_default()).collect();
    definition.sort_all_objects();
    hex::encode(hash(&definition))
}

/// The digest that release b13e28a pinned. It read some doubles as their neighbours.
pub(crate) fn with_rounded_doubles(tool: &Tool) -> Digest {
    let mut definition = covered(tool);
    round_doubles(&mut definition);
    hash(&definition)
}

fn covered(tool: &Tool) -> Value {
    let Tool { title, description, input_schema, output_schema, annotations, .. } = tool;
    let mut definition = json!([title, description, input_schema, output_schema, annotations]);
    definition.sort_all_objects();
    definition
}

fn hash(definition: &Value) -> Digest {
    Sha256::digest(definition.to_string()).into()
}

fn round_doubles(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(round_doubles),
        Value::Object(members) => members.values_mut().for_each(round_doubles),
        Value::Number(number) if number.is_f64() => {
            if let Some(rounded) = number.as_f64().and_then(rounded_twice) {
                *value = json!(rounded);
            }
        }
        _ => {}
    }
}

/// Its digits were rounded to a double, and that was then scaled by a power of ten.
fn rounded_twice(number: f64) -> Option<f64> {
    let text = format!("{:e}", number.abs());
    let (mantissa, exponent) = text.split_once('e')?;
    let digits = mantissa.replace('.', "");
    let exponent = exponent.parse::<i32>().ok()? + 1 - i32::try_from(digits.len()).ok()?;
    let scale: f64 = format!("1e{}", exponent.abs()).parse().ok()?;
    let digits = digits.parse::<u64>().ok()? as f64;
    Some(if exponent < 0 { digits / scale } else { digits * scale }.copysign(number))
}
