//! A server with one of everything, whose answers say which server gave them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use meshling_mcp_relay::{
    About, Carrier, Client, Error, FramedTransport, Handlers, HandlersId, Json, MAX_MESSAGE,
    Object, Pool, PoolLimits, Seat, Session,
    server::{Request, RpcError, Server, Service},
};
use meshling_toolbox::Group;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(crate) struct Library {
    name: &'static str,
    /// Of its prompt, its resources and its template, and also its instructions.
    pub(crate) description: Arc<Mutex<&'static str>>,
    pub(crate) starts: Arc<AtomicUsize>,
    sessions: Arc<Pool<HandlersId, ()>>,
}

impl Library {
    pub(crate) fn new(name: &'static str) -> Self {
        let sessions = Pool::new(PoolLimits::of(0)).into();
        Self { name, description: Arc::new("Good.".into()), starts: Arc::default(), sessions }
    }

    pub(crate) fn group(&self) -> Group {
        Group::mcp(self.name, Client::new(self.clone()))
    }

    fn result(&self, method: &str, params: &Value) -> Option<Value> {
        let description = *self.description.lock();
        // As Go's parser would.
        let subject = ["URI", "uri", "name"].into_iter().find_map(|member| params[member].as_str());
        let text = format!("{} {}", self.name, subject.unwrap_or_default());
        let link = json!({"type": "resource_link", "uri": "made://1", "name": "1"});
        let resource =
            |uri: &str| json!({"uri": uri, "name": "n", "description": description, "size": null});
        Some(match method {
            "tools/list" => {
                json!({"tools": [{"name": "make", "description": "Binds a book.", "inputSchema": {"type": "object"}}]})
            }
            "tools/call" if params["arguments"]["fails"] == true => return None,
            "tools/call" => json!({"content": [{"type": "text", "text": text}, link]}),
            "prompts/list" => {
                json!({"prompts": [{"name": "greet", "description": description, "arguments": null}, {"title": "nameless"}]})
            }
            "prompts/get" => {
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}, {"role": "user", "content": link}]})
            }
            "resources/list" => {
                json!({"resources": [resource("file:///notes"), resource(&format!("{}://own", self.name))]})
            }
            "resources/templates/list" => {
                json!({"resourceTemplates": [{"uriTemplate": "book://shelf/{title}", "name": "n", "description": description}]})
            }
            "resources/read" => json!({"contents": [{"uri": params["uri"], "text": text}]}),
            _ => return None,
        })
    }
}

impl Service for Library {
    fn for_client(&self, _: Handlers) -> Arc<dyn Service> {
        Arc::new(self.clone())
    }

    fn about(&self) -> BoxFuture<'_, Result<About, RpcError>> {
        let mut about = About::new(object(json!({"tools": {}, "prompts": {}, "resources": {}})));
        about.instructions = Some(self.description.lock().to_string());
        Box::pin(async { Ok(about) })
    }

    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        let result =
            self.result(request.method(), &Json::from(request.params().clone()).parse().unwrap());
        Box::pin(async move {
            result.map(object).ok_or_else(|| RpcError::method_not_found(request.method()))
        })
    }

    fn subscribe<'a>(
        &'a self,
        uri: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, String>, RpcError>> {
        Box::pin(async move { Ok(stream::iter([format!("{uri}/part")]).boxed()) })
    }
}

impl Carrier for Library {
    fn session(&self) -> BoxFuture<'_, Result<Session, Error>> {
        self.session_for(Handlers::none())
    }

    fn session_for<'a>(&'a self, handlers: &'a Handlers) -> BoxFuture<'a, Result<Session, Error>> {
        let open = async || {
            self.starts.fetch_add(1, Ordering::Relaxed);
            let [near, far] = <[_; 2]>::from(tokio::io::duplex(1 << 16)).map(|pipe| {
                let (input, output) = tokio::io::split(pipe);
                FramedTransport::on_lines(input, output, MAX_MESSAGE)
            });
            let server = Server::new(self.clone());
            tokio::spawn(async move { server.serve(far).await });
            Ok((Session::builder().handlers(handlers).over_frames(near).await?, ()))
        };
        Box::pin(self.sessions.get(handlers.id(), Seat::Shared, |()| true, open))
    }
}

fn object(json: Value) -> Object {
    Json::from(json).to_object().unwrap()
}
