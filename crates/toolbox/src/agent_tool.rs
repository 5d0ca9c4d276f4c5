//! An agent in the shape of a tool.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use meshling_a2a_http::{Client, TaskState};
use meshling_carrier::Turn;
use meshling_mcp_relay::{self as mcp, Invocation, Progress, Tool, ToolResult};
use parking_lot::Mutex;
use rmcp::model::{CallToolResult, ContentBlock, object};
use serde_json::{Value, json};

use crate::Error;

pub(crate) const ASK: &str = "ask";

pub(crate) fn describe(description: &str) -> Tool {
    let prompt = json!({"type": "string", "description": "What to ask the agent."});
    let schema =
        json!({"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]});
    Tool::new(ASK, description.to_owned(), object(schema))
}

/// Dropping the future cancels the agent's task.
pub(crate) async fn call(
    agent: Client,
    arguments: &Value,
    invocation: Invocation,
) -> Result<ToolResult, Error> {
    let no_prompt = || mcp::Error::Arguments("an agent takes one string, `prompt`".into());
    let prompt = arguments["prompt"].as_str().ok_or_else(no_prompt)?;

    let running = CancelOnDrop { agent: agent.clone(), task: Arc::default() };
    let (task_id, changes) = (running.task.clone(), AtomicU32::new(1));
    let agent = agent.clone().on_change(move |task| {
        *task_id.lock() = Some(task.id.clone());
        let state = agent.hold(task).unwrap_or(task.status.state.as_str());
        invocation.report(Progress::new(changes.fetch_add(1, Ordering::Relaxed)).saying(state));
    });
    let reply = agent.send(prompt).await;
    running.task.lock().take();
    let reply = reply?;

    let content = vec![ContentBlock::text(reply.summary())];
    let mut result = match reply.state() {
        TaskState::Completed => CallToolResult::success(content),
        _ => CallToolResult::error(content),
    };
    result.structured_content = Some(json!(reply));
    Ok(result.into())
}

struct CancelOnDrop {
    agent: Client,
    task: Arc<Mutex<Option<String>>>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some(task), Ok(runtime)) =
            (self.task.lock().take(), tokio::runtime::Handle::try_current())
        {
            let agent = self.agent.clone();
            runtime.spawn(Turn::current().scope(async move { agent.cancel(&task).await }));
        }
    }
}
