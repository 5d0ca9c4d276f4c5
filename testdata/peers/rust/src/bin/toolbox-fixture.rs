//! A toolbox with the tools that the MCP conformance suite calls, behind the token in its argument.

use anyhow::{Context, Result};
use meshling::{
    Toolbox,
    http::BoxError,
    json,
    mcp::{
        Functions, Invocation, Progress, ToolResult,
        rmcp::{
            Peer, RoleServer,
            model::{
                CallToolResult, CustomNotification, CustomRequest, ServerNotification,
                ServerRequest,
            },
        },
    },
};
use serde_json::{Map, Value};

type Arguments = Map<String, Value>;

#[tokio::main]
async fn main() -> Result<()> {
    let token = std::env::args().nth(1).context("pass the token")?;
    let toolbox = Toolbox::builder().source(tools()).build();
    let server = toolbox.serve_http("127.0.0.1:0", &token).await?;
    println!("{}", json!({"url": format!("{}/mcp", server.url())}));
    server.closed().await;
    Ok(())
}

fn tools() -> Functions {
    let text = json!({"type": "text", "text": "Some text."});
    let image = json!({"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"});
    let audio = json!({"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"});
    let resource = json!({"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}});
    let fixed = [
        ("test_simple_text", json!([text])),
        ("test_image_content", json!([image])),
        ("test_audio_content", json!([audio])),
        ("test_embedded_resource", json!([resource])),
        ("test_multiple_content_types", json!([text, image, resource])),
    ];
    let with_content = |tools: Functions, (name, content): (&str, Value)| {
        tools.tool(name, "Gives fixed content.", async move |(), _| {
            Ok(ToolResult::from(serde_json::from_value::<CallToolResult>(
                json!({"content": content}),
            )?))
        })
    };
    fixed
        .into_iter()
        .fold(Functions::new(), with_content)
        .tool("test_error_handling", "Fails.", async |(), _| Ok(ToolResult::failure("It failed, as it should.")))
        .tool("test_tool_with_progress", "Reports progress.", async |(), call: Invocation| {
            [0, 50, 100].into_iter().for_each(|done| call.report(Progress::new(done).of(100)));
            Ok("Done.")
        })
        .tool("test_tool_with_logging", "Logs.", log)
        .tool("test_sampling", "Asks the client's model.", async |arguments: Arguments, call| {
            let message = json!({"role": "user", "content": {"type": "text", "text": arguments["prompt"]}});
            ask(&call, "sampling/createMessage", json!({"messages": [message], "maxTokens": 100})).await
        })
        .tool("test_elicitation", "Asks the user.", async |arguments: Arguments, call| {
            let schema = json!({"type": "object", "properties": {"username": {"type": "string"}, "email": {"type": "string"}}});
            ask(&call, "elicitation/create", json!({"message": arguments["message"], "requestedSchema": schema})).await
        })
}

fn client(call: &Invocation) -> Result<&Peer<RoleServer>, BoxError> {
    Ok(call.get().ok_or("the call did not come over MCP")?)
}

async fn log((): (), call: Invocation) -> Result<&'static str, BoxError> {
    for data in ["starting", "working", "ending"] {
        let notice = CustomNotification::new(
            "notifications/message",
            Some(json!({"level": "info", "data": data})),
        );
        client(&call)?.send_notification(ServerNotification::CustomNotification(notice)).await?;
    }
    Ok("Logged.")
}

async fn ask(call: &Invocation, method: &str, params: Value) -> Result<String, BoxError> {
    let answer = client(call)?
        .send_request(ServerRequest::CustomRequest(CustomRequest::new(method, Some(params))))
        .await?;
    Ok(json!(answer).to_string())
}
