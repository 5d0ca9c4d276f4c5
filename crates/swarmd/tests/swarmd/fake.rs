//! A platform in memory, which answers from a script.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{HeaderMap, Request, Response};
use meshling_carrier::{Body, CarrierError, Outcome};
use meshling_swarmd::{Builder, Credentials, Swarmd, Uuid};
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) const BASE: &str = "https://api.test";
pub(crate) const CARD: &str = "https://api.test/relay/a/.well-known/agent-card.json";

pub(crate) type Reply = Result<Response<Body>, CarrierError>;

/// In a reply's extensions: how long it takes.
#[derive(Clone)]
struct Delay(Duration);

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) method: http::Method,
    pub(crate) url: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    pub(crate) json: Value,
    /// How many requests like it came before.
    pub(crate) nth: usize,
    pub(crate) at: Duration,
}

impl Seen {
    /// The JSON-RPC method, or else the path's last segment.
    pub(crate) fn name(&self) -> &str {
        self.json["method"]
            .as_str()
            .unwrap_or_else(|| self.url.split('?').next().unwrap().rsplit('/').next().unwrap())
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn result(&self, result: Value) -> Option<Reply> {
        ok(json!({"jsonrpc": "2.0", "id": self.json["id"], "result": result}))
    }

    pub(crate) fn error(&self, error: Value) -> Option<Reply> {
        ok(json!({"jsonrpc": "2.0", "id": self.json["id"], "error": error}))
    }

    /// What a healthy platform says.
    pub(crate) fn usual(&self) -> Option<Reply> {
        match self.name() {
            "token" => {
                let scope = if self.body.contains("scope=mcp") { "mcp" } else { "api" };
                ok(json!({"access_token": format!("{scope}-{}", self.nth), "expires_in": 300}))
            }
            "initialize" => {
                let started = self.result(json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}));
                with_header(started, "mcp-session-id", &format!("s{}", self.nth))
            }
            "tools/list" => self.result(json!({"tools": [tool("search")]})),
            "tools/call" => self.result(
                json!({"content": [{"type": "text", "text": self.json["params"]["name"]}]}),
            ),
            "agent-card.json" => {
                ok(json!({"url": format!("{BASE}/relay/a"), "protocolVersion": "0.3.0"}))
            }
            "message/send" | "tasks/get" => self.result(task("completed")),
            name if name.starts_with("notifications/") => status(202),
            _ => ok(json!([])),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Fake(Arc<Mutex<Vec<Seen>>>);

impl Fake {
    /// Where `script` has no answer, the platform is healthy.
    pub(crate) fn builder(
        script: impl Fn(&Seen) -> Option<Reply> + Send + Sync + 'static,
    ) -> (Builder, Self) {
        let (fake, script, start) = (Self(Arc::default()), Arc::new(script), Instant::now());
        let log = fake.clone();
        let carrier = tower::service_fn(move |request: Request<Body>| {
            let (log, script) = (log.clone(), script.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = String::from_utf8(body.bytes(usize::MAX).await.unwrap().into()).unwrap();
                let (json, url) = (body.parse().unwrap_or_default(), head.uri.to_string());
                let mut seen = Seen {
                    method: head.method,
                    url,
                    headers: head.headers,
                    body,
                    json,
                    nth: 0,
                    at: start.elapsed(),
                };
                seen.nth = log.count(seen.name());
                log.0.lock().unwrap().push(seen.clone());
                let reply = script(&seen).or_else(|| seen.usual()).unwrap()?;
                tokio::time::sleep(
                    reply
                        .extensions()
                        .get()
                        .map_or(Duration::from_millis(1), |&Delay(delay)| delay),
                )
                .await;
                Reply::Ok(reply)
            }
        });
        (Swarmd::builder().carrier(carrier), fake)
    }

    pub(crate) fn start(
        script: impl Fn(&Seen) -> Option<Reply> + Send + Sync + 'static,
    ) -> (Swarmd, Self) {
        let (builder, fake) = Self::builder(script);
        (builder.credentials(credentials()).build().unwrap(), fake)
    }

    pub(crate) fn all(&self) -> Vec<Seen> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn seen(&self, name: &str) -> Vec<Seen> {
        self.0.lock().unwrap().iter().filter(|seen| seen.name() == name).cloned().collect()
    }

    pub(crate) fn count(&self, name: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|seen| seen.name() == name).count()
    }

    pub(crate) fn headers(&self, name: &str, header: &str) -> Vec<String> {
        self.seen(name).iter().map(|seen| seen.header(header).into()).collect()
    }

    /// The whole seconds from the start to each request.
    pub(crate) fn times(&self, name: &str) -> Vec<u64> {
        self.seen(name).iter().map(|seen| seen.at.as_secs()).collect()
    }
}

pub(crate) fn credentials() -> Credentials {
    Credentials::new("me", "hunter2&")
        .urls(format!("{BASE}/"), "https://auth.test/token")
        .webhook_secret("whsec")
}

pub(crate) fn id(number: u8) -> Uuid {
    Uuid::from_bytes([number; 16])
}

pub(crate) fn ok(json: Value) -> Option<Reply> {
    Some(Ok(Response::new(json.to_string().into())))
}

pub(crate) fn status(status: u16) -> Option<Reply> {
    Some(Ok(Response::builder().status(status).body(Body::default()).unwrap()))
}

pub(crate) fn broken(outcome: Outcome) -> Option<Reply> {
    Some(Err(CarrierError::new(outcome, "the connection broke")))
}

pub(crate) fn with_header(
    mut reply: Option<Reply>,
    name: &'static str,
    value: &str,
) -> Option<Reply> {
    reply.as_mut()?.as_mut().unwrap().headers_mut().insert(name, value.parse().unwrap());
    reply
}

pub(crate) fn after(seconds: u64, mut reply: Option<Reply>) -> Option<Reply> {
    reply.as_mut()?.as_mut().unwrap().extensions_mut().insert(Delay(Duration::from_secs(seconds)));
    reply
}

/// Moves the paused clock on.
pub(crate) async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

pub(crate) fn task(state: &str) -> Value {
    json!({"kind": "task", "id": "t1", "contextId": "c1", "status": {"state": state}})
}

pub(crate) fn agent_row(number: u8, name: &str) -> Value {
    json!({"agentId": id(number), "name": name, "description": "Helps.", "agentCardUrl": CARD})
}
