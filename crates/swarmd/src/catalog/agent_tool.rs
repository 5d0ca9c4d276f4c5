//! An agent in the shape of a tool.

use meshling_a2a_http::{Client, Message, Part, Reply, TaskState};
use meshling_mcp_relay::{
    self as mcp, Tool, ToolResult,
    rmcp::model::{CallToolResult, ContentBlock, object},
};
use serde::Serialize;
use serde_json::json;

use crate::{Error, Subscription};

pub(super) fn describe(name: String, agent: &Subscription) -> Tool {
    let prompt = json!({"type": "string", "description": "What to ask the agent."});
    let schema =
        json!({"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]});
    Tool::new(name, agent.description.clone(), object(schema))
}

pub(super) async fn call(agent: &Client, arguments: impl Serialize) -> Result<ToolResult, Error> {
    let arguments = serde_json::to_value(arguments).unwrap_or_default();
    let no_prompt = || mcp::Error::Arguments("an agent takes one string, `prompt`".into());
    let reply = agent.send(arguments["prompt"].as_str().ok_or_else(no_prompt)?).await?;

    let content = vec![ContentBlock::text(reply_text(&reply))];
    let mut result = match reply.state() {
        TaskState::Completed => CallToolResult::success(content),
        _ => CallToolResult::error(content),
    };
    result.structured_content = Some(json!(reply));
    Ok(result.into())
}

/// A reply as Swarmd's own wrappers put it to a model: every text part on a line of its own, or
/// else the status message, or else a sentence that names the state.
pub fn reply_text(reply: &Reply) -> String {
    let Some(task) = reply.task() else { return reply.text() };
    let produced: Vec<_> =
        task.artifacts.iter().flat_map(|artifact| &artifact.parts).filter_map(Part::text).collect();
    let said = task.status.message.as_ref().map(Message::text).unwrap_or_default();
    let text = [produced.join("\n"), said].into_iter().find(|text| !text.is_empty());
    text.unwrap_or_else(|| {
        format!("The task ended as {}, with no text.", task.status.state.as_str())
    })
}
