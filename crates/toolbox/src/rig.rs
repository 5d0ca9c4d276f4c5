use rig_core::{
    message::ToolName,
    tool::{DynamicTool, ToolExecutionError, ToolOutput},
};
use serde_json::json;

use crate::{Catalog, Entry};

impl Catalog {
    /// Every tool, for a rig agent's `dynamic_tools`. The model is given a result's text.
    pub fn rig_tools(&self) -> Vec<DynamicTool> {
        self.entries().filter_map(|entry| self.rig_tool(entry)).collect()
    }

    fn rig_tool(&self, entry: &Entry) -> Option<DynamicTool> {
        let (catalog, name) = (self.clone(), entry.name().to_owned());
        let schema = json!(entry.tool().input_schema);
        Some(DynamicTool::new(
            ToolName::new(entry.name()).ok()?,
            entry.description(),
            schema,
            move |arguments| {
                let call = catalog.call(&name, arguments);
                Box::pin(async move {
                    match call.await {
                        Ok(result) if result.is_error() => {
                            Err(ToolExecutionError::other(result.text()))
                        }
                        Ok(result) => Ok(ToolOutput::text(result.text())),
                        Err(error) => Err(ToolExecutionError::other(error.for_a_model())),
                    }
                })
            },
        ))
    }
}
