//! The toolbox as an MCP server that changes nothing on the way.

mod changes;
mod instructions;
mod pages;
mod progressive;
mod sole;
mod tasks;

use std::sync::Arc;

use futures::{future::BoxFuture, stream::BoxStream};
use meshling_mcp_relay::{
    self as mcp, About, Handlers, Json, List, Object, ToolResult,
    server::{Request, RpcError, Server, Service},
};
use serde_json::json;

use self::{progressive::Lookup, sole::Sole, tasks::Tasks};
use crate::{Error, Toolbox, links, servers};

/// A type of its own, so that `Service` is no part of the toolbox's API.
struct Served {
    toolbox: Toolbox,
    tasks: Arc<Tasks>,
}

impl Toolbox {
    /// Answers MCP on this process's stdin and stdout, until stdin ends.
    pub async fn serve_stdio(&self) -> Result<(), Error> {
        self.server().serve_stdio().await;
        Ok(())
    }

    pub(crate) fn server(&self) -> Server {
        self.skip_warm_up();
        let serving = self.serving();
        let server = match self.rules().is_one_whole_server() && !serving.is_progressive {
            true => Server::new(Sole::new(self.clone())),
            false => Server::new(Served::new(self.clone())),
        };
        // Its servers are running already, and some cannot run twice.
        server
            .with_sharing(self.has_started())
            .with_message_limit(serving.message_limit)
            .with_sampling(serving.allows_sampling)
    }
}

impl Service for Served {
    fn for_client(&self, handlers: Handlers) -> Arc<dyn Service> {
        Arc::new(Self {
            toolbox: self.toolbox.with_handlers(handlers),
            tasks: Tasks::beside(&self.tasks),
        })
    }

    fn about(&self) -> BoxFuture<'_, Result<About, RpcError>> {
        Box::pin(async {
            let capabilities = Json::from(json!({
                "tools": {"listChanged": true},
                "prompts": {"listChanged": true},
                "resources": {"listChanged": true, "subscribe": true},
                "completions": {},
                "logging": {},
                "tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}},
                "extensions": {"io.modelcontextprotocol/tasks": {}},
            }));
            let mut about = About::new(capabilities.to_object().unwrap_or_default());
            about.instructions = instructions::for_harness(&self.toolbox).await;
            Ok(about)
        })
    }

    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(async move {
            match request.method() {
                "tools/call" => self.call(&request).await,
                _ => Box::pin(self.answer_other(&request)).await,
            }
        })
    }

    fn tool<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<Json>> {
        let published = self.toolbox.engine().published.borrow();
        let tool = published.contents.get(name).map(|entry| entry.0.definition.json().clone());
        Box::pin(std::future::ready(tool))
    }

    fn changes(&self, list: List) -> BoxFuture<'_, Result<BoxStream<'static, ()>, RpcError>> {
        Box::pin(std::future::ready(Ok(self.toolbox.changes(list))))
    }

    fn subscribe<'a>(
        &'a self,
        uri: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, String>, RpcError>> {
        Box::pin(async { Ok(self.toolbox.subscribe(uri).await?) })
    }
}

impl Served {
    fn new(toolbox: Toolbox) -> Self {
        Self { toolbox, tasks: Arc::default() }
    }

    async fn call(&self, request: &Request) -> Result<Object, RpcError> {
        let mut params = request.portable_params();
        let (mut name, mut arguments) = take_call(&mut params).ok_or_else(|| {
            RpcError::invalid_params("tools/call needs a name, and arguments that are an object")
        })?;
        let is_progressive = self.toolbox.serving().is_progressive;
        if is_progressive {
            match Box::pin(progressive::look_up(&self.toolbox, &name, &arguments)).await {
                Lookup::Answer(result) => return Ok(result.members().clone()),
                Lookup::Call(called, given) => (name, arguments) = (called, given),
            }
        }
        let call = self.toolbox.call_with(&name, Ok(arguments)).with_params(params);
        let error =
            match request.invoke(|invocation| Box::pin(call.within(invocation).make())).await {
                Ok((entry, result)) => {
                    if let Some(id) = result.task_id() {
                        self.tasks.remember(id, &entry.0.live)?;
                    }
                    return Ok(result.members().clone());
                }
                Err(error) => error,
            };
        let for_the_client = RpcError::from(error.clone());
        let is_unknown = matches!(error, Error::Unknown { .. }) && !is_progressive;
        // A client that has asked for a task cannot take a result in its place.
        if is_unknown
            || for_the_client.is_for_the_client()
            || request.params().get("task").is_some()
        {
            return Err(for_the_client);
        }
        Ok(ToolResult::failure(error.for_a_model()).members().clone())
    }

    async fn answer_other(&self, request: &Request) -> Result<Object, RpcError> {
        let toolbox = &self.toolbox;
        let mut params = request.portable_params();
        let server = match request.method() {
            "prompts/get" => self.route_prompt(&mut params).await?,
            "resources/read" => {
                let uri = sole_text(&mut params, "uri")?;
                let (server, own) = toolbox.locate_resource(&uri).await?;
                let result =
                    request.pass_to(&server.client, params.with("uri", json!(own))).await?;
                return Ok(toolbox.contents_of(&uri, &own, &server, result));
            }
            "completion/complete" => {
                let server = self.route_completion(&mut params).await?;
                if !server.about.offers("completions") {
                    return Ok(Object::new().with("completion", json!({"values": []})));
                }
                server
            }
            "tasks/list" => return Ok(self.tasks.list(toolbox, request).await),
            "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
                toolbox.open(&self.tasks.server_of(&sole_text(&mut params, "taskId")?)?).await?
            }
            method => {
                let list =
                    List::of_method(method).ok_or_else(|| RpcError::method_not_found(method))?;
                return pages::answer(toolbox, list, request).await;
            }
        };
        let result = request.pass_to(&server.client, params).await?;
        Ok(if links::may_have_any(&result) { toolbox.with_links(&server, result) } else { result })
    }

    /// Finds the prompt's server, and gives `params` the name that it has there.
    async fn route_prompt(&self, params: &mut Object) -> Result<servers::Server, RpcError> {
        let (server, own) = self.toolbox.locate_prompt(&sole_text(params, "name")?).await?;
        params.set("name", json!(own));
        Ok(server)
    }

    /// Does likewise for the prompt or the template that is to be completed.
    async fn route_completion(&self, params: &mut Object) -> Result<servers::Server, RpcError> {
        let mut given = sole(params, "ref").and_then(|given| given.to_object()).unwrap_or_default();
        let (server, reference) = if given.read("type") == Some(json!("ref/prompt")) {
            let (server, own) = self.toolbox.locate_prompt(&sole_text(&mut given, "name")?).await?;
            (server, json!({"type": "ref/prompt", "name": own}))
        } else {
            let (server, own) =
                self.toolbox.locate_resource(&sole_text(&mut given, "uri")?).await?;
            (server, json!({"type": "ref/resource", "uri": own}))
        };
        params.set("ref", reference);
        Ok(server)
    }
}

/// A member that is decided on. Any other that a server could take for it is removed: Go's takes
/// `URI` for `uri`, and some take the first of two.
fn sole(params: &mut Object, member: &str) -> Option<Json> {
    let value = params.get(member)?.clone();
    params.retain(|name, _| !name.eq_ignore_ascii_case(member));
    params.set(member, value.clone());
    Some(value)
}

fn sole_text(params: &mut Object, member: &str) -> Result<String, RpcError> {
    let text = sole(params, member).and_then(|value| value.parse().ok());
    text.ok_or_else(|| RpcError::invalid_params(format!("it needs a {member}")))
}

/// Takes a tool's name and its arguments out of `params`.
fn take_call(params: &mut Object) -> Option<(String, Json)> {
    let name = params.remove("name")?.parse().ok()?;
    let arguments = params.remove("arguments").filter(|arguments| !arguments.is_null());
    Some((name, arguments.unwrap_or_else(|| Object::new().into())))
        .filter(|(_, arguments)| arguments.is_object())
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        match error {
            Error::Mcp(error @ mcp::Error::Rpc { .. }) => error.into(),
            Error::UnknownResource(ref uri) => Self::resource_not_found(uri, &error),
            Error::Unknown { .. } | Error::UnknownPrompt(_) => Self::invalid_params(error),
            _ => Self::internal(error.for_a_model()),
        }
    }
}
