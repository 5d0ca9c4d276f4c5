//! One server of a harness's file.

use std::path::Path;

use meshling_carrier::urls;
use meshling_variables::Settings;
use serde_json::{Map, Value, json};

use super::{Context, references};

/// The members that are read, and then those that only a harness has a use for.
const KNOWN: [&str; 25] = [
    "args",
    "command",
    "cwd",
    "disabled",
    "disabledTools",
    "enabled",
    "env",
    "envFile",
    "headers",
    "httpUrl",
    "serverUrl",
    "type",
    "url",
    "alwaysAllow",
    "autoApprove",
    "description",
    "dev",
    "gallery",
    "icon",
    "name",
    "timeout",
    "transport",
    "transportType",
    "trust",
    "version",
];

pub(super) enum Skip {
    OnPurpose(&'static str),
    Unusable(String),
}

impl<T: Into<String>> From<T> for Skip {
    fn from(reason: T) -> Self {
        Self::Unusable(reason.into())
    }
}

struct Entry<'a> {
    given: &'a Value,
    context: &'a Context<'a>,
    problems: Vec<String>,
}

/// The entry as a workspace has it, and what may keep it from working.
pub(super) fn convert(
    id: &str,
    given: &Value,
    context: &Context<'_>,
) -> Result<(Value, Vec<String>), Skip> {
    if !given.is_object() {
        return Err("it is not an object".into());
    }
    if flag(given, "disabled")? == Some(true) || flag(given, "enabled")? == Some(false) {
        return Err(Skip::OnPurpose("it is disabled"));
    }
    let mut entry = Entry { given, context, problems: Vec::new() };
    let url = ["url", "serverUrl", "httpUrl"].into_iter().find(|member| !given[member].is_null());
    let kind = given["type"].as_str().unwrap_or_default().to_ascii_lowercase();
    let mut server = match (url, given["command"].is_null()) {
        _ if matches!(&*kind, "ws" | "websocket" | "sdk") => {
            return Err(format!("its type, {kind}, is not supported").into());
        }
        (Some(member), is_only_url) if is_only_url || kind.contains("http") || kind == "sse" => {
            entry.remote(id, member)?
        }
        (_, false) => entry.child(id)?,
        _ => return Err("it has neither a `command` nor a `url`".into()),
    };
    let forbidden = entry.texts("disabledTools")?.into_iter().map(|tool| (tool, json!("strict")));
    set_unless_empty(&mut server, "permission_overrides", forbidden.collect());
    let unused = given
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(member, value)| !KNOWN.contains(&&***member) && !value.is_null());
    entry.problems.extend(unused.map(|(member, _)| format!("its `{member}` is not used")));
    entry.problems.dedup();
    Ok((server, entry.problems))
}

impl Entry<'_> {
    fn remote(&mut self, id: &str, url_member: &str) -> Result<Value, Skip> {
        let endpoint = self.text(url_member, &self.given[url_member])?;
        if !endpoint.contains("${") && urls::http_url(endpoint.trim()).is_none() {
            return Err(
                format!("its `{url_member}` does not begin with http:// or https://").into()
            );
        }
        let mut server = json!({"id": id, "transport": "http", "endpoint": endpoint.trim()});
        set_unless_empty(&mut server, "headers", self.values("headers")?);
        Ok(server)
    }

    fn child(&mut self, id: &str) -> Result<Value, Skip> {
        let program = self.text("command", &self.given["command"])?;
        let arguments = self.texts("args")?;
        let project = &self.context.project;
        // Cursor also takes a whole command line here.
        let is_line = arguments.is_empty()
            && !program.contains(['"', '\''])
            && !project.join(&program).exists()
            && !program.split_whitespace().next().is_some_and(|first| first.contains(['/', '\\']));
        let mut words: Vec<_> = match is_line {
            true => program.split_whitespace().map(String::from).collect(),
            false => vec![program.trim().into()],
        };
        if program.trim().is_empty() {
            return Err("its `command` is empty".into());
        }
        if program.trim().contains(char::is_control) {
            return Err(
                r"its `command` has a control character; write each \ of a path as \\".into()
            );
        }
        words.extend(arguments);
        if starts_this_gateway(&words) {
            return Err(Skip::OnPurpose("it starts `meshling mcp` itself"));
        }
        let mut server = json!({"id": id, "transport": "stdio", "command": words});
        let folder = match &self.given["cwd"] {
            Value::Null => project.clone(),
            cwd => match self.text("cwd", cwd)? {
                cwd if cwd.starts_with("${") => cwd.into(),
                cwd => project.join(cwd),
            },
        };
        if dunce::canonicalize(&folder).ok().as_deref() != Some(self.context.workspace) {
            server["cwd"] = json!(folder.to_string_lossy());
        }
        let mut env = self.env_file()?;
        env.extend(self.values("env")?);
        set_unless_empty(&mut server, "env", env);
        Ok(server)
    }

    fn env_file(&mut self) -> Result<Map<String, Value>, Skip> {
        let Some(path) = self.given.get("envFile").filter(|path| !path.is_null()) else {
            return Ok(Map::new());
        };
        let home = self.context.variables.get(references::HOME).unwrap_or_default();
        let path =
            self.text("envFile", path)?.replace(&format!("${{{}}}", references::HOME), &home);
        let path = self.context.project.join(path);
        let variables = Settings::in_file(&path).map_err(|error| error.to_string())?;
        if self.context.is_imported && !variables.is_empty() {
            self.problems.push(format!(
                "the variables in {} must now be in the environment",
                path.display()
            ));
        }
        let entry = |(name, value): (String, String)| {
            let value = if self.context.is_imported { format!("${{{name}}}") } else { value };
            (name, value.into())
        };
        Ok(variables.into_iter().map(entry).collect())
    }

    /// A number or a boolean counts as its text.
    fn text(&mut self, member: &str, value: &Value) -> Result<String, Skip> {
        match value {
            Value::String(text) => references::translate(text, self.context, &mut self.problems)
                .map_err(Skip::Unusable),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(format!("its `{member}` has something that is not a string").into()),
        }
    }

    fn texts(&mut self, member: &str) -> Result<Vec<String>, Skip> {
        match &self.given[member] {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items.iter().map(|item| self.text(member, item)).collect(),
            _ => Err(format!("its `{member}` is not a list").into()),
        }
    }

    fn values(&mut self, member: &str) -> Result<Map<String, Value>, Skip> {
        match &self.given[member] {
            Value::Null => Ok(Map::new()),
            Value::Object(values) => {
                let set = values.iter().filter(|(_, value)| !value.is_null());
                set.map(|(name, value)| Ok((name.clone(), self.text(member, value)?.into())))
                    .collect()
            }
            _ => Err(format!("its `{member}` is not an object").into()),
        }
    }
}

fn flag(given: &Value, member: &str) -> Result<Option<bool>, Skip> {
    let value = &given[member];
    match value.as_bool().or_else(|| value.as_str()?.parse().ok()) {
        None if !value.is_null() => Err(format!("its `{member}` is neither true nor false").into()),
        flag => Ok(flag),
    }
}

/// Also through a shell or a launcher. It would start itself without end.
fn starts_this_gateway(words: &[String]) -> bool {
    let is_ours = |word: &str| {
        let name = word.trim_matches(['"', '\'']).rsplit(['/', '\\']).next().unwrap_or_default();
        Path::new(name).file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("meshling"))
    };
    let mut words = words.iter().flat_map(|word| word.split_whitespace());
    words.any(is_ours) && words.any(|word| word == "mcp")
}

fn set_unless_empty(server: &mut Value, member: &str, values: Map<String, Value>) {
    if !values.is_empty() {
        server[member] = values.into();
    }
}
