use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, object,
    },
    service::RequestContext,
};
use serde_json::{Value, json};

/// An MCP server with two tools: `add {a, b}` and `echo {message}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calc;

impl Calc {
    pub(crate) fn tools() -> Vec<Tool> {
        let number = json!({"type": "number"});
        let numbers = json!({"type": "object", "properties": {"a": number, "b": number}, "required": ["a", "b"]});
        let message = json!({"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]});
        vec![
            Tool::new("add", "Adds two numbers.", object(numbers)),
            Tool::new("echo", "Repeats a message.", object(message)),
        ]
    }

    pub(crate) fn run(tool: &str, arguments: &Value) -> Result<CallToolResult, ErrorData> {
        let result = match tool {
            "add" => add(&arguments["a"], &arguments["b"]).ok_or("add needs the numbers a and b"),
            "echo" => arguments["message"]
                .as_str()
                .map(|message| (message.into(), json!({"message": message})))
                .ok_or("echo needs a message"),
            other => {
                return Err(ErrorData::invalid_params(format!("there is no tool {other:?}"), None));
            }
        };
        Ok(match result {
            Ok((text, structured)) => {
                let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
                result.structured_content = Some(structured);
                result
            }
            Err(problem) => CallToolResult::error(vec![ContentBlock::text(problem)]),
        })
    }
}

impl ServerHandler for Calc {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("calc", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Self::tools()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(call.arguments.unwrap_or_default());
        Ok(Self::run(&call.name, &arguments)?.into())
    }
}

fn add(a: &Value, b: &Value) -> Option<(String, Value)> {
    let sum = match a.as_i64().zip(b.as_i64()).and_then(|(a, b)| a.checked_add(b)) {
        Some(whole) => json!(whole),
        None => json!(a.as_f64()? + b.as_f64()?),
    };
    Some((sum.to_string(), json!({"sum": sum})))
}
