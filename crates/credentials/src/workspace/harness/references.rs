//! The editors' `${…}`, as a workspace spells them. A variable stays a reference.

use std::{path::MAIN_SEPARATOR_STR, sync::LazyLock};

use regex_lite::Regex;

use super::Context;

pub(super) const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^}]+)\}").expect("a valid pattern"));

/// Adds to `problems` each variable that is needed and not set.
pub(super) fn translate(
    text: &str,
    context: &Context<'_>,
    problems: &mut Vec<String>,
) -> Result<String, String> {
    let mut translated = String::new();
    let mut end = 0;
    for found in REFERENCE.find_iter(text) {
        let inner = &found.as_str()["${".len()..found.len() - "}".len()];
        translated += &text[end..found.start()];
        translated += &replacement(inner, context, problems)?;
        end = found.end();
    }
    Ok(translated + &text[end..])
}

fn replacement(
    inner: &str,
    context: &Context<'_>,
    problems: &mut Vec<String>,
) -> Result<String, String> {
    let project = &context.project;
    let (variable, why) = match inner.split_once(':') {
        None => match inner {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" => {
                return Ok(project.to_string_lossy().into());
            }
            "workspaceFolderBasename" => {
                return Ok(project.file_name().unwrap_or_default().to_string_lossy().into());
            }
            "pathSeparator" | "/" => return Ok(MAIN_SEPARATOR_STR.into()),
            "userHome" => (HOME.into(), String::new()),
            _ => (inner.into(), String::new()),
        },
        Some((_, default)) if default.starts_with('-') => return Ok(format!("${{{inner}}}")),
        Some(("env", name)) => (name.into(), String::new()),
        Some(("input", id)) => {
            let name = id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            (name, format!(" in place of the input {id:?}"))
        }
        Some((kind, _)) => {
            return Err(format!("it has a ${{{kind}:…}}, which only its editor can fill in"));
        }
    };
    if !variable.contains(":-") && context.variables.get(&variable).is_none() {
        problems.push(format!("it needs the variable {variable}{why}, which is not set"));
    }
    Ok(format!("${{{variable}}}"))
}
