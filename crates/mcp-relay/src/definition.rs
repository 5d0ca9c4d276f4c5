use std::sync::Arc;

use rmcp::model::{Tool, ToolAnnotations};

use crate::{Json, Object};

/// A tool as its server lists it. It is a cheap clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition(Arc<(Tool, Json)>);

impl Definition {
    /// The members that rmcp knows. One of the wrong type counts as absent, and a tool with no
    /// `inputSchema` takes any object.
    pub fn tool(&self) -> &Tool {
        &self.0.0
    }

    /// The whole definition, unchanged.
    pub fn json(&self) -> &Json {
        &self.0.1
    }

    /// The error says what is wrong, as in "has no name".
    pub(crate) fn read(json: &Json) -> Result<Self, &'static str> {
        let tool = json.parse().or_else(|_| lenient(&json.to_object().unwrap_or_default()));
        let tool: Tool = tool?;
        if tool.name.is_empty() {
            return Err("has no name");
        }
        Ok(Self(Arc::new((tool, json.clone()))))
    }
}

impl From<Tool> for Definition {
    fn from(tool: Tool) -> Self {
        let json = serde_json::json!(tool).into();
        Self(Arc::new((tool, json)))
    }
}

fn lenient(members: &Object) -> Result<Tool, &'static str> {
    let schema = |name| match members.get(name).filter(|schema| schema.is_object()) {
        Some(schema) => {
            schema.parse().map(Some).map_err(|_| "has a schema that is nested too deeply")
        }
        None => Ok(None),
    };
    let any_object = || serde_json::Map::from_iter([("type".into(), "object".into())]);
    let mut tool = Tool::default();
    tool.name = members.read::<String>("name").ok_or("has no name")?.into();
    tool.title = members.read("title");
    tool.description = members.read::<String>("description").map(Into::into);
    tool.input_schema = Arc::new(schema("inputSchema")?.unwrap_or_else(any_object));
    tool.output_schema = schema("outputSchema")?.map(Arc::new);
    tool.annotations = members.object("annotations").map(|hints| {
        let mut annotations = ToolAnnotations::default();
        annotations.title = hints.read("title");
        annotations.read_only_hint = hints.read("readOnlyHint");
        annotations.destructive_hint = hints.read("destructiveHint");
        annotations.idempotent_hint = hints.read("idempotentHint");
        annotations.open_world_hint = hints.read("openWorldHint");
        annotations
    });
    tool.icons = members.read("icons");
    tool.meta = members.read("_meta");
    Ok(tool)
}
