//! The toolbox as an MCP server that changes nothing on the way.

use std::ops::Bound;

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use meshling_mcp_relay::{
    Json, Object, ToolResult,
    server::{Request, RpcError, Server, Service},
};
use serde_json::json;

use crate::{Catalog, Error, Toolbox};

/// A type of its own, so that `Service` is no part of the toolbox's API.
struct Served(Toolbox);

impl Toolbox {
    /// Answers MCP on this process's stdin and stdout, until stdin ends.
    pub async fn serve_stdio(&self) -> Result<(), Error> {
        self.server().serve_stdio().await;
        Ok(())
    }

    pub(crate) fn server(&self) -> Server {
        Server::new(Served(self.clone())).with_message_limit(self.message_limit())
    }

    /// An item for each change of the tools, from the first poll on.
    pub(crate) fn changes(&self) -> BoxStream<'static, ()> {
        let changes = stream::unfold((self.clone(), None), async |(toolbox, known)| {
            let known = match known {
                Some(known) => known,
                None => toolbox.catalog().await,
            };
            let changed = toolbox.changed(&known).await;
            Some(((), (toolbox, Some(changed))))
        });
        changes.boxed()
    }
}

impl Service for Served {
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(async move {
            match request.method() {
                "tools/call" => self.call(&request).await,
                "tools/list" => self.list(&request).await,
                // Harnesses ask for these whatever a server has declared.
                "prompts/list" => Ok(Object::new().with("prompts", json!([]))),
                "resources/list" => Ok(Object::new().with("resources", json!([]))),
                "resources/templates/list" => {
                    Ok(Object::new().with("resourceTemplates", json!([])))
                }
                other => Err(RpcError::method_not_found(other)),
            }
        })
    }

    fn tool_changes(&self) -> BoxStream<'static, ()> {
        self.0.changes()
    }
}

impl Served {
    async fn call(&self, request: &Request) -> Result<Object, RpcError> {
        let mut params = request.portable_params();
        let name = params.remove("name").and_then(|name| name.parse::<String>().ok());
        let arguments = params.remove("arguments").filter(|arguments| !arguments.is_null());
        let arguments = arguments.unwrap_or_else(|| Object::new().into());
        let Some(name) = name.filter(|_| arguments.is_object()) else {
            return Err(RpcError::invalid_params(
                "tools/call needs a name, and arguments that are an object",
            ));
        };
        let call = self.0.call_with(&name, Ok(arguments)).with_params(params);
        let result = match request.invoke(|invocation| call.within(invocation).into_future()).await
        {
            Ok(result) => result,
            Err(error @ Error::Unknown { .. }) => return Err(RpcError::invalid_params(error)),
            Err(error) => ToolResult::failure(error.for_a_model()),
        };
        Ok(result.members().clone())
    }

    async fn list(&self, request: &Request) -> Result<Object, RpcError> {
        let catalog = self.0.catalog().await;
        let after = request.params().read("cursor");
        // Many harnesses read only the first page, so it is as large as it can safely be.
        let room = request.message_limit().min(meshling_mcp_relay::MAX_MESSAGE) / 4 * 3;
        let paging = tokio::task::spawn_blocking(move || page(&catalog, after, room));
        paging.await.map_err(RpcError::internal)
    }
}

/// The cursor is the last name of the page before, so a change in between repeats or skips no tool.
fn page(catalog: &Catalog, after: Option<String>, room: usize) -> Object {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    let mut tools = Vec::new();
    let mut size = 0;
    let mut last_name = "";
    for (name, entry) in catalog.contents.entries.range((start, Bound::Unbounded)) {
        let tool = entry.json();
        let length = tool.as_str().len() + ",".len();
        if length > room {
            tracing::warn!(tool = name, "left out a tool whose definition is over {room} bytes");
            continue;
        }
        size += length;
        if size > room {
            let tools = Json::from_iter(tools);
            return Object::new().with("tools", tools).with("nextCursor", json!(last_name));
        }
        tools.push(tool);
        last_name = name;
    }
    Object::new().with("tools", Json::from_iter(tools))
}
