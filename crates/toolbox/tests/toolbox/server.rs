//! An MCP server behind a service that a test can change at any moment.

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use meshling_carrier::{Body, CarrierError, Outcome};
use meshling_mcp_relay::{Carrier, Client, Error, HttpTransport, Session};
use meshling_toolbox::Group;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Health {
    #[default]
    Well,
    Closed,
    Silent,
    Denying,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) health: Health,
    pub(crate) tools: Vec<Value>,
    pub(crate) calls: usize,
    pub(crate) openings: usize,
    /// For the next opening only.
    pub(crate) opening_takes: Duration,
    pub(crate) call_takes: Duration,
}

/// Each tool answers with the server's name and its own.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    name: String,
    pub(crate) state: Arc<Mutex<State>>,
    /// It does one thing at a time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Server {
    pub(crate) fn new(name: &str, tools: &[&str]) -> Self {
        let tools = tools
            .iter()
            .map(|name| json!({"name": name, "inputSchema": {"type": "object"}}))
            .collect();
        let state = Arc::new(Mutex::new(State { tools, ..State::default() }));
        Self { name: name.into(), state, turn: Arc::default() }
    }

    pub(crate) fn be(&self, health: Health) -> &Self {
        self.state.lock().health = health;
        self
    }

    pub(crate) fn group(&self) -> Group {
        Group::mcp(&self.name, Client::new(self.clone()))
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        let health = self.state.lock().health;
        let with_status =
            |status| Ok(Response::builder().status(status).body(Body::default()).unwrap());
        match health {
            Health::Well => {}
            Health::Closed => {
                return Err(CarrierError::new(Outcome::NeverSent, "connection refused"));
            }
            Health::Silent => std::future::pending().await,
            Health::Denying => return with_status(403),
        }
        let body = request.into_body().bytes(1 << 20).await.unwrap();
        let call: Value = serde_json::from_slice(&body).unwrap_or_default();
        let _turn = self.turn.lock().await;
        let takes = match call["method"].as_str() {
            Some("initialize") => std::mem::take(&mut self.state.lock().opening_takes),
            Some("tools/call") => self.state.lock().call_takes,
            _ => Duration::ZERO,
        };
        if !takes.is_zero() {
            tokio::time::sleep(takes).await;
        }
        let mut state = self.state.lock();
        state.openings += usize::from(call["method"] == "initialize");
        let result = match call["method"].as_str() {
            Some("initialize") => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "scripted", "version": "1"},
            }),
            Some("tools/list") => json!({"tools": state.tools}),
            Some("tools/call") => {
                state.calls += 1;
                let text = format!("{}/{}", self.name, call["params"]["name"].as_str().unwrap());
                json!({"content": [{"type": "text", "text": text}]})
            }
            _ => return with_status(202),
        };
        let body = json!({"jsonrpc": "2.0", "id": call["id"], "result": result}).to_string();
        Ok(Response::builder()
            .header("content-type", "application/json")
            .body(body.into())
            .unwrap())
    }
}

impl Carrier for Server {
    fn session(&self) -> futures::future::BoxFuture<'_, Result<Session, Error>> {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().answer(request));
        let transport = HttpTransport::new(service, "http://scripted.invalid".parse().unwrap());
        Box::pin(Session::over_http(transport, Duration::from_secs(60)))
    }
}
