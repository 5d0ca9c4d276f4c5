//! New values as YAML that every parser reads the same way.

use serde_json::Value;

/// What YAML 1.1, which SwarmKit reads, takes for something other than text.
const KEYWORDS: [&str; 11] =
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];

/// On one line.
pub(super) fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) if !members.is_empty() => {
            format!(
                "{{ {} }}",
                members
                    .iter()
                    .map(|(key, member)| inline_member(key, member))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        other => other.to_string(),
    }
}

pub(super) fn inline_member(key: &str, value: &Value) -> String {
    format!("{}: {}", scalar(key), inline(value))
}

/// The lines of a mapping or of a list of them, with no indentation. `None` for what reads better
/// on one line.
pub(super) fn block(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Object(members) if !members.is_empty() => {
            Some(members.iter().flat_map(|(key, value)| member(key, value)).collect())
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            Some(items.iter().flat_map(item).collect())
        }
        _ => None,
    }
}

pub(super) fn member(key: &str, value: &Value) -> Vec<String> {
    match block(value) {
        Some(lines) => [format!("{}:", scalar(key))]
            .into_iter()
            .chain(lines.iter().map(|line| format!("  {line}")))
            .collect(),
        None => vec![inline_member(key, value)],
    }
}

pub(super) fn item(value: &Value) -> Vec<String> {
    let lines = block(value).unwrap_or_else(|| vec![inline(value)]);
    lines
        .iter()
        .enumerate()
        .map(|(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' }))
        .collect()
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte))
        && !text.ends_with(':')
        && !KEYWORDS.contains(&&*text.to_ascii_lowercase());
    if is_plain {
        return text.into();
    }
    // JSON leaves these as they are, and YAML takes them for line breaks or refuses them.
    let is_special = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    let quoted = Value::from(text).to_string();
    quoted
        .chars()
        .map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect()
}
