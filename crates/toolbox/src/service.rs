//! The toolbox as an MCP server that changes nothing on the way.

mod changes;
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
use crate::{Error, Items, Toolbox, links};

/// A type of its own, so that `Service` is no part of the toolbox's API.
struct Served {
    toolbox: Toolbox,
    tasks: Tasks,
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
        server.with_message_limit(serving.message_limit).with_sampling(serving.allows_sampling)
    }
}

impl Service for Served {
    fn for_client(&self, handlers: Handlers) -> Arc<dyn Service> {
        Arc::new(Self::new(self.toolbox.with_handlers(handlers)))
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
            if !self.toolbox.serving().is_progressive {
                about.instructions = joined(&self.toolbox.instructions().await);
            }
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
        Self { toolbox, tasks: Tasks::default() }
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
            "prompts/get" => self.locate(&mut params, "name").await?,
            "resources/read" => self.locate(&mut params, "uri").await?,
            "completion/complete" => {
                let mut reference = params.object("ref").unwrap_or_default();
                let is_of_prompt = reference.read("type") == Some(json!("ref/prompt"));
                let server =
                    self.locate(&mut reference, if is_of_prompt { "name" } else { "uri" }).await?;
                if !server.about.offers("completions") {
                    return Ok(Object::new().with("completion", json!({"values": []})));
                }
                params.set("ref", reference);
                server
            }
            "tasks/list" => return Ok(self.tasks.list(toolbox, request).await),
            "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
                toolbox.open(&self.tasks.server_of(&params)?).await?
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

    /// Finds the server of the prompt's `name` or the resource's `uri`, and puts its own in that place.
    async fn locate(
        &self,
        params: &mut Object,
        member: &str,
    ) -> Result<crate::servers::Server, RpcError> {
        let name: String = params
            .read(member)
            .ok_or_else(|| RpcError::invalid_params(format!("it needs a {member}")))?;
        let (server, own) = match member {
            "name" => self.toolbox.locate_prompt(&name).await?,
            _ => self.toolbox.locate_resource(&name).await?,
        };
        params.set(member, json!(own));
        Ok(server)
    }
}

/// Takes a tool's name and its arguments out of `params`.
fn take_call(params: &mut Object) -> Option<(String, Json)> {
    let name = params.remove("name")?.parse().ok()?;
    let arguments = params.remove("arguments").filter(|arguments| !arguments.is_null());
    Some((name, arguments.unwrap_or_else(|| Object::new().into())))
        .filter(|(_, arguments)| arguments.is_object())
}

/// Each server's text speaks of its tools by their own names, so its heading gives their prefix.
fn joined(instructions: &Items) -> Option<String> {
    let sections =
        instructions.items.iter().map(|item| match item.name.strip_suffix(&item.own_name) {
            None | Some("") => item.description(),
            Some(prefix) => {
                format!("# The server whose tools begin with {prefix}\n\n{}", item.description())
            }
        });
    Some(sections.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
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
