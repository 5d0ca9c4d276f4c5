//! The catalogue as model APIs take it. Each refuses a whole completion for one tool that breaks its
//! rules, so a schema is made to fit, and a tool that cannot be is left out.

mod flatten;
mod normalize;

use serde_json::{Value, json};

use crate::{Catalog, Entry, schema};

/// An API that a model is reached through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelApi {
    /// Chat Completions: each tool is an item of `tools`.
    OpenAi,
    /// Messages: each tool is an item of `tools`.
    Anthropic,
    /// `generateContent`: each tool is an item of `functionDeclarations`.
    Gemini,
}

/// The tools that a [`ModelApi`] accepts, and those that it would not.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelTools {
    /// In the API's own form. [`Catalog::call`] takes the name that the model then gives.
    pub tools: Vec<Value>,
    /// In order of name.
    pub left_out: Vec<LeftOut>,
}

/// A tool that a model is not offered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name in the catalogue.
    pub name: String,
    /// Why.
    pub reason: String,
}

impl Catalog {
    /// The tools in the form of `api`. A schema may become looser than the server's own, which
    /// still checks each call.
    pub fn model_tools(&self, api: ModelApi) -> ModelTools {
        let mut all = ModelTools::default();
        for entry in self.entries() {
            let form = match api.most_tools() {
                Some(most) if all.tools.len() == most => Err(format!(
                    "the API takes at most {most} tools; choose them with `allow` and `deny`"
                )),
                _ => api.form(self, entry),
            };
            match form {
                Ok(tool) => all.tools.push(tool),
                Err(reason) => all.left_out.push(LeftOut { name: entry.name().into(), reason }),
            }
        }
        all
    }

    /// The `tools` of an OpenAI chat completion. Any that it would refuse are left out with a
    /// warning in the log, and [`model_tools`](Self::model_tools) names them.
    pub fn openai_tools(&self) -> Vec<Value> {
        self.model_tools(ModelApi::OpenAi).logged()
    }

    /// The `tools` of a request to Anthropic's Messages API. Any that it would refuse are left out
    /// with a warning in the log.
    pub fn anthropic_tools(&self) -> Vec<Value> {
        self.model_tools(ModelApi::Anthropic).logged()
    }

    /// The `functionDeclarations` of a request to Gemini. Any that it would refuse are left out with
    /// a warning in the log. A name that begins with a digit or `-` is given a `_` before it.
    pub fn gemini_tools(&self) -> Vec<Value> {
        self.model_tools(ModelApi::Gemini).logged()
    }
}

impl ModelTools {
    pub(crate) fn logged(self) -> Vec<Value> {
        for LeftOut { name, reason } in &self.left_out {
            tracing::warn!(tool = name, "a tool is not offered to the model: {reason}");
        }
        self.tools
    }
}

impl ModelApi {
    fn most_tools(self) -> Option<usize> {
        match self {
            Self::OpenAi => Some(128),
            Self::Anthropic => None,
            Self::Gemini => Some(512),
        }
    }

    fn form(self, catalog: &Catalog, entry: &Entry) -> Result<Value, String> {
        let name = entry.name();
        let description = entry.description();
        let schema = parameters(entry)?;
        Ok(match self {
            Self::OpenAi => json!({
                "type": "function",
                "function": {"name": name, "description": description, "parameters": schema},
            }),
            Self::Anthropic => {
                check_argument_names(&schema)?;
                json!({"name": name, "description": description, "input_schema": schema})
            }
            Self::Gemini => {
                let name = gemini_name(catalog, name)?;
                json!({"name": name, "description": description, "parametersJsonSchema": schema})
            }
        })
    }
}

/// Valid JSON Schema 2020-12, whose top is a plain object with `properties`.
fn parameters(entry: &Entry) -> Result<Value, String> {
    let mut parameters = json!(entry.tool().input_schema);
    if let Some(reference) = schema::broken_references(&mut parameters).first() {
        return Err(format!("its schema refers to {reference:?}, which is not in it"));
    }
    schema::walk_with_references(&mut parameters, &mut normalize::one_schema);
    flatten::top_level(&mut parameters);
    // A reference to something that has just been moved gives way to a schema that allows anything.
    let moved = schema::broken_references(&mut parameters);
    schema::walk_with_references(&mut parameters, &mut |schema| {
        schema.retain(|keyword, value| {
            keyword != "$ref" || value.as_str().is_none_or(|to| !moved.contains(to))
        });
    });
    Ok(parameters)
}

fn check_argument_names(schema: &Value) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    let is_valid = |name: &str| (1..=64).contains(&name.len()) && name.bytes().all(is_allowed);
    let mut names = schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
    match names.find(|name| !is_valid(name)) {
        Some(name) => {
            Err(format!("the name of its argument {name:?} is not 1 to 64 of A-Z a-z 0-9 _ . -"))
        }
        None => Ok(()),
    }
}

fn gemini_name(catalog: &Catalog, name: &str) -> Result<String, String> {
    if !needs_underscore(name) {
        return Ok(name.into());
    }
    let alias = format!("_{name}");
    let is_free = !catalog.contents.entries.contains_key(&alias);
    if is_free && meshling_mcp_relay::names::is_valid(&alias) {
        Ok(alias)
    } else {
        Err("its name does not begin with a letter, and cannot be given a `_` before it".into())
    }
}

/// The name in the catalogue for which Gemini is given `name`, or else `name` itself.
pub(crate) fn without_underscore(name: &str) -> &str {
    name.strip_prefix('_').filter(|rest| needs_underscore(rest)).unwrap_or(name)
}

fn needs_underscore(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit() || first == '-')
}
