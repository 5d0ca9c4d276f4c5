//! Whether one rule of a task covers a request.

use meshling_wire::{path, pb};

use crate::{Action, action::McpStep};

/// A rule's resources and permissions are for egress nodes to act on, and play no part here.
pub(super) fn rule_matches(rule: &pb::TaskRule, kind: &str, name: &str, action: &Action) -> bool {
    rule.allowed_services.iter().any(|pattern| service_matches(pattern, kind, name))
        && rule.operation.as_ref().is_none_or(|operation| {
            tools_match(&operation.allowed_tools, kind, action) && http_matches(operation, action)
        })
}

fn service_matches(pattern: &str, kind: &str, name: &str) -> bool {
    !name.is_empty()
        && match pattern.split_once("://") {
            Some((pattern_kind, pattern_name)) => pattern_kind == kind && fits(pattern_name, name),
            None => pattern == "*",
        }
}

fn tools_match(allowed: &[String], kind: &str, action: &Action) -> bool {
    allowed.is_empty()
        || (kind == "mcp"
            && match &action.mcp {
                McpStep::Tool(tool) => allowed.contains(tool),
                _ => action.sets_up_mcp(),
            })
}

fn http_matches(operation: &pb::TaskOperation, action: &Action) -> bool {
    let (methods, paths) = (&operation.allowed_methods, &operation.allowed_paths);
    (methods.is_empty() && paths.is_empty())
        || action.http.as_ref().is_some_and(|line| {
            !matches!(line.method.as_str(), "" | "CONNECT")
                && path::is_safe(&line.path)
                && (methods.is_empty() || methods.contains(&line.method))
                && (paths.is_empty()
                    || paths.iter().any(|pattern| equals_or_extends(pattern, &line.path)))
        })
}

/// A `*` at either end of `pattern` stands for any text.
pub(crate) fn fits(pattern: &str, text: &str) -> bool {
    pattern
        .strip_prefix('*')
        .map_or_else(|| equals_or_extends(pattern, text), |suffix| text.ends_with(suffix))
}

fn equals_or_extends(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |prefix| text.starts_with(prefix))
}
