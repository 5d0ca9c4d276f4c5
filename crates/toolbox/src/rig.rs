use rig_core::{
    message::ToolName,
    tool::{DynamicTool, ToolExecutionError, ToolOutput},
};
use serde_json::Value;

use crate::{Catalog, ModelApi};

impl Catalog {
    /// The tools that OpenAI accepts, for a rig agent's `dynamic_tools`. The model is given a result's
    /// text, or its JSON if it has none.
    pub fn rig_tools(&self) -> Vec<DynamicTool> {
        self.rig_tools_for(ModelApi::OpenAi)
    }

    /// The tools that `api` accepts, for a rig agent's `dynamic_tools`. Any that it would refuse are
    /// left out with a warning in the log.
    pub fn rig_tools_for(&self, api: ModelApi) -> Vec<DynamicTool> {
        self.model_tools(api).logged().iter().filter_map(|tool| self.rig_tool(api, tool)).collect()
    }

    fn rig_tool(&self, api: ModelApi, tool: &Value) -> Option<DynamicTool> {
        let (function, schema) = match api {
            ModelApi::OpenAi => (&tool["function"], "parameters"),
            ModelApi::Anthropic => (tool, "input_schema"),
            ModelApi::Gemini => (tool, "parametersJsonSchema"),
        };
        let catalog = self.clone();
        let name = function["name"].as_str()?.to_owned();
        Some(DynamicTool::new(
            ToolName::new(name.clone()).ok()?,
            function["description"].as_str()?,
            function[schema].clone(),
            move |arguments| {
                let call = catalog.call(&name, arguments);
                Box::pin(async move {
                    match call.await {
                        Ok(result) if result.is_error() => {
                            Err(ToolExecutionError::other(result.text()))
                        }
                        Ok(result) if result.texts().next().is_none() => {
                            Ok(ToolOutput::text(result.json().to_string()))
                        }
                        Ok(result) => Ok(ToolOutput::text(result.text())),
                        Err(error) => Err(ToolExecutionError::other(error.for_a_model())),
                    }
                })
            },
        ))
    }
}
