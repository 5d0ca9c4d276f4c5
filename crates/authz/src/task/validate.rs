//! The form that every member demands of a task.

use meshling_wire::{Service, ServiceType, path, pb, time};

const MAX_RULES: usize = 16;
const MAX_ENTRIES: usize = 64;
const MAX_NAME: usize = 128;
const MAX_TEXT: usize = 256;

pub(super) fn task(task: &pb::TaskAuthorizationRule) -> Result<(), String> {
    if task.name.len() > MAX_NAME || !task.name.bytes().all(|b| b == b' ' || b.is_ascii_graphic()) {
        return Err(format!("its name must be at most {MAX_NAME} printable ASCII characters"));
    }
    let descriptions = task.rules.iter().map(|rule| &rule.description);
    if !descriptions.chain([&task.display_name]).all(|text| is_text(text)) {
        return Err(format!(
            "a description must be at most {MAX_TEXT} bytes without control characters"
        ));
    }
    if task.expire_time.is_some_and(|expiry| time::instant(expiry).is_none()) {
        return Err("its expiry must be within the years 1970 to 9999".into());
    }
    if task.rules.len() > MAX_RULES {
        return Err(format!("it has {} rules, over the limit of {MAX_RULES}", task.rules.len()));
    }
    task.rules.iter().try_for_each(rule)
}

fn rule(rule: &pb::TaskRule) -> Result<(), String> {
    if rule.allowed_services.is_empty() {
        return Err("a rule names no service".into());
    }
    list("service", &rule.allowed_services, is_service_pattern)?;
    list("resource", &rule.allowed_resources, |resource| {
        !resource.is_empty() && is_text(resource)
    })?;
    let Some(operation) = &rule.operation else { return Ok(()) };
    list("tool", &operation.allowed_tools, |tool| {
        is_word(tool) && !tool.contains(['/', '?', '#'])
    })?;
    list("permission", &operation.allowed_permissions, is_word)?;
    list("method", &operation.allowed_methods, is_method)?;
    list("path", &operation.allowed_paths, is_path_pattern)
}

fn list(what: &str, entries: &[String], is_valid: impl Fn(&str) -> bool) -> Result<(), String> {
    if entries.len() > MAX_ENTRIES {
        return Err(format!(
            "a rule lists {} {what}s, over the limit of {MAX_ENTRIES}",
            entries.len()
        ));
    }
    entries
        .iter()
        .find(|entry| !is_valid(entry))
        .map_or(Ok(()), |entry| Err(format!("{entry:?} is not a valid {what}")))
}

fn is_text(text: &str) -> bool {
    text.len() <= MAX_TEXT && !text.contains(|c: char| c.is_ascii_control())
}

fn is_word(word: &str) -> bool {
    (1..=MAX_NAME).contains(&word.len()) && word.bytes().all(|b| b.is_ascii_graphic())
}

fn is_method(method: &str) -> bool {
    method.len() <= 32
        && method.starts_with(|c: char| c.is_ascii_uppercase())
        && method.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'-')
}

fn is_path_pattern(pattern: &str) -> bool {
    let fixed = pattern.strip_suffix('*').unwrap_or(pattern);
    pattern.len() <= MAX_NAME && !fixed.contains('*') && path::is_safe(fixed)
}

fn is_service_pattern(pattern: &str) -> bool {
    let Some((kind, name)) = pattern.split_once("://") else { return pattern == "*" };
    let fixed = name.strip_prefix("*.").or_else(|| name.strip_suffix(".*")).unwrap_or(name);
    let is_name = Service::new(ServiceType::Mcp, fixed).is_ok()
        && !fixed.split('.').any(|part| part.ends_with('-'));
    pattern.len() <= MAX_NAME
        && (matches!(kind, "http" | "system") || kind.parse::<ServiceType>().is_ok())
        && (name == "*" || is_name)
        && (kind != "egress" || !name.contains(|c: char| c.is_ascii_uppercase()))
}
