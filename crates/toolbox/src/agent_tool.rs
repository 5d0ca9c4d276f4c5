//! An agent in the shape of a tool.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use meshling_a2a_http::{Client, Content, Message, Part, TaskState};
use meshling_carrier::Turn;
use meshling_mcp_relay::{self as mcp, Invocation, Progress, Tool, ToolResult};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{CallToolResult, ContentBlock, Resource, ResourceContents, object};
use serde_json::{Value, json};

use crate::Error;

pub(crate) const ASK: &str = "ask";

pub(crate) fn describe(description: &str) -> Tool {
    let only_to_answer = "Only to answer the agent's question: the task that asked it.";
    with_arguments(
        description,
        [("task_id", json!({"type": "string", "description": only_to_answer}))],
    )
}

/// The tool as its pin covers it. Its arguments are ours and not the agent's, so one that we add
/// must not make a pinned agent look changed.
pub(crate) fn as_pinned(description: &str) -> Tool {
    with_arguments(description, [])
}

fn with_arguments<const N: usize>(description: &str, optional: [(&str, Value); N]) -> Tool {
    let prompt = ("prompt", json!({"type": "string", "description": "What to ask the agent."}));
    let properties: Value = [prompt].into_iter().chain(optional).collect();
    let schema = json!({"type": "object", "properties": properties, "required": ["prompt"]});
    Tool::new(ASK, description.to_owned(), object(schema))
}

/// Dropping the future cancels the agent's task.
pub(crate) async fn call(
    agent: Client,
    arguments: &Value,
    invocation: Invocation,
) -> Result<ToolResult, Error> {
    let no_prompt = || {
        mcp::Error::Arguments(
            "an agent takes a string, `prompt`, and may take another, `task_id`".into(),
        )
    };
    let mut message = Message::from(arguments["prompt"].as_str().ok_or_else(no_prompt)?);
    // Models fill in an argument that they do not need with null, or with nothing.
    message.task_id = match &arguments["task_id"] {
        Value::Null => None,
        given => Some(given.as_str().ok_or_else(no_prompt)?.trim().to_owned())
            .filter(|id| !id.is_empty()),
    };

    let running = CancelOnDrop { agent: agent.clone(), task: Arc::default() };
    let (task_id, changes) = (running.task.clone(), AtomicU32::new(1));
    let agent = agent.clone().on_change(move |task| {
        *task_id.lock() = Some(task.id.clone());
        let state = agent.hold(task).unwrap_or(task.status.state.as_str());
        invocation.report(Progress::new(changes.fetch_add(1, Ordering::Relaxed)).saying(state));
    });
    let reply = agent.send(message).await;
    running.task.lock().take();
    let reply = reply?;

    let mut content = vec![ContentBlock::text(agent.summary(&reply))];
    if let Some(task) = reply
        .task()
        .filter(|task| task.status.state.is_settled() && !task.status.state.is_terminal())
    {
        let hint = format!(
            "The agent is waiting. To answer, call this tool again with task_id {}.",
            json!(task.id)
        );
        content.push(ContentBlock::text(hint));
    }
    content.extend(reply.parts().filter_map(file));
    let mut result = match reply.state() {
        TaskState::Completed => CallToolResult::success(content),
        _ => CallToolResult::error(content),
    };
    result.structured_content = Some(json!(reply));
    Ok(result.into())
}

/// A file, in the form in which a harness shows it to its model.
fn file(part: &Part) -> Option<ContentBlock> {
    let name = part.filename.as_deref().unwrap_or("file");
    let media_type = part.media_type.as_deref().unwrap_or("application/octet-stream");
    let bytes = match &part.content {
        Content::Raw(bytes) => bytes,
        Content::Url(url) => {
            let mut link = Resource::new(url, name);
            link.mime_type = part.media_type.clone();
            return Some(ContentBlock::resource_link(link));
        }
        _ => return None,
    };
    let uri = format!("attachment:{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    Some(match (media_type.split('/').next(), str::from_utf8(bytes)) {
        (Some("image"), _) => ContentBlock::image(STANDARD.encode(bytes), media_type),
        (Some("audio"), _) => ContentBlock::audio(STANDARD.encode(bytes), media_type),
        (Some("text"), Ok(text)) => {
            ContentBlock::resource(ResourceContents::text(text, uri).with_mime_type(media_type))
        }
        _ => ContentBlock::resource(
            ResourceContents::blob(STANDARD.encode(bytes), uri).with_mime_type(media_type),
        ),
    })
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
