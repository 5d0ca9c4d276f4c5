use rig_core::{
    message::ToolName,
    tool::{DynamicTool, ToolExecutionError, ToolOutput},
};
use serde_json::Value;

use crate::Catalog;

impl Catalog {
    /// The tools of [`openai_tools`](Self::openai_tools), for a rig agent's `dynamic_tools`. The model
    /// is given a result's text, or its JSON if it has none.
    pub fn rig_tools(&self) -> Vec<DynamicTool> {
        self.openai_tools().iter().filter_map(|tool| self.rig_tool(&tool["function"])).collect()
    }

    fn rig_tool(&self, function: &Value) -> Option<DynamicTool> {
        let catalog = self.clone();
        let name = function["name"].as_str()?.to_owned();
        Some(DynamicTool::new(
            ToolName::new(name.clone()).ok()?,
            function["description"].as_str()?,
            function["parameters"].clone(),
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
