//! The runner's commands. `a2a` and `attenuate` are this SDK's additions, as are the members
//! `token`, `progress`, `chunked` and `first_chunk`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use axum::{Extension, Json, Router, extract::Request};
use futures::TryStreamExt;
use meshling::{
    Caller, Mesh, Peer,
    a2a::{Message, Reply},
    http::Body,
    json,
    mesh::{HttpClient, Labels, Task, TaskRule, Token},
};
use meshling_wire::time::unix_seconds;
use serde::Deserialize;
use serde_json::Value;

use super::hex_keys;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BODY: usize = 8 * 1024 * 1024;

/// The members of every command.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Command {
    cmd: String,
    addr: String,
    timeout_ms: Option<f64>,
    r#type: Option<String>,
    name: Option<String>,
    service: String,
    required_labels: Option<Labels>,
    tool: String,
    args: Value,
    progress: bool,
    target: Option<String>,
    path: Option<String>,
    method: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<String>,
    chunked: bool,
    first_chunk: bool,
    token: Option<String>,
    services: Vec<String>,
    tools: Option<Vec<String>>,
    seal: bool,
    url: Option<String>,
    operation: String,
    text: String,
    task_id: Option<String>,
    context_id: Option<String>,
}

pub(super) async fn answer(mesh: &Mesh, request: &Value) -> Value {
    let carried_out = async {
        let command = Command::deserialize(request)?;
        let limit = command
            .timeout_ms
            .map_or(Ok(TIMEOUT), |ms| Duration::try_from_secs_f64(ms / 1000.0))?;
        tokio::time::timeout(limit, command.carry_out(mesh)).await.context("timed out")?
    };
    let mut reply = carried_out
        .await
        .unwrap_or_else(|error| json!({"ok": false, "error": format!("{error:#}")}));
    reply["cmd"] = request["cmd"].clone();
    // The other runners leave it out of that one reply.
    if reply.get("ok").is_none() && request["cmd"] != "peers" {
        reply["ok"] = true.into();
    }
    reply
}

impl Command {
    async fn carry_out(self, mesh: &Mesh) -> Result<Value> {
        let mut mesh = mesh.requiring(self.required_labels.clone().unwrap_or_default());
        if let Some(token) = &self.token {
            mesh = mesh.with_token(token.parse::<Token>()?);
        }
        Ok(match self.cmd.as_str() {
            "auth" => {
                let peer = mesh.authenticate(self.peer()?).await?;
                let expiration = unix_seconds(peer.expires_at());
                json!({"peer_id": peer.peer_id(), "roles": peer.roles(), "labels": peer.labels(), "expiration": expiration})
            }
            "discover" => {
                let kind = self.r#type.unwrap_or_else(|| "mcp".into());
                let wanted = self
                    .name
                    .filter(|name| !name.is_empty())
                    .map_or(kind.clone(), |name| format!("{kind}://{name}"));
                let providers = mesh.discover(&wanted).await?.into_iter();
                json!({"providers": providers.map(|peer| json!({"peer_id": peer.id(), "addrs": peer.addresses()})).collect::<Vec<_>>()})
            }
            "tools" => {
                let tools = mesh.mcp_at(self.peer()?, &self.service).await?.tools().await?;
                json!({"tools": tools.iter().map(|tool| &tool.name).collect::<Vec<_>>()})
            }
            "call" => {
                let (report, reports) = std::sync::mpsc::channel();
                let call =
                    mesh.mcp_at(self.peer()?, &self.service).await?.call(&self.tool, &self.args);
                let result = call
                    .on_progress(move |step| report.send((step.done, step.total)).unwrap_or(()))
                    .await?;
                let mut reply = json!({"is_error": result.is_error(), "text": result.texts().collect::<Vec<_>>()});
                if self.progress {
                    reply["progress"] = reports.try_iter().map(|step| json!(step)).collect();
                }
                reply
            }
            "accept" => {
                let name = self.name.as_deref().unwrap_or("agent");
                let offer = match self.target.filter(|url| !url.is_empty()) {
                    Some(url) => mesh.accept_a2a(name, url),
                    None => mesh.accept_a2a(name, Router::new().fallback(describe_request)),
                };
                json!({"service": offer.await?.service().to_string()})
            }
            "http" => self.http(&mesh).await?,
            "peers" => json!({"authenticated_peers": mesh.authenticated_peers()}),
            "routers" => {
                let status = mesh.status();
                json!({
                    "routers": status.routers.iter().map(|router| router.peer_id).collect::<Vec<_>>(),
                    "relay_addresses": status.relay_addresses().collect::<Vec<_>>(),
                    "go_away_received": status.go_aways,
                })
            }
            "sync" => {
                let (report, credential) = (mesh.sync().await, mesh.credential());
                json!({
                    "ok": report.errors.is_empty(),
                    "error": report.errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
                    "keys_changed": report.keys_changed,
                    "refreshed": report.refreshed,
                    "trusted_keys": hex_keys(&credential),
                    "biscuit": credential.token().to_base64(),
                    "banned": mesh.status().banned,
                    "router_addresses": credential.router_addresses(),
                })
            }
            "banned" => {
                json!({"banned": mesh.status().banned, "authenticated_peers": mesh.authenticated_peers()})
            }
            "attenuate" => {
                let rule =
                    self.tools.into_iter().fold(TaskRule::services(self.services), TaskRule::tools);
                let narrowed = mesh.attenuate(&Task::new("conformance").allow(rule))?;
                json!({"token": if self.seal { narrowed.seal()? } else { narrowed }.token().to_base64()})
            }
            "a2a" => self.a2a(&mesh).await?,
            other => bail!("unknown command {other:?}"),
        })
    }

    async fn http(self, mesh: &Mesh) -> Result<Value> {
        let (peer, path) = (self.peer()?, self.path.as_deref().unwrap_or("/"));
        let slash = if path.is_empty() || path.starts_with('/') { "" } else { "/" };
        let url = format!("{}{slash}{path}", HttpClient::url(peer.id(), &self.service)?);
        let request = Request::builder().method(self.method.as_deref().unwrap_or("GET")).uri(url);
        let request = self
            .headers
            .iter()
            .flatten()
            .fold(request, |request, (name, value)| request.header(name, value));
        let sent = Body::from(self.body.unwrap_or_default());
        let sent = if self.chunked { Body::from_stream(sent.into_stream()) } else { sent };
        let (head, body) = mesh.http().knowing(peer).send(request.body(sent)?).await?.into_parts();
        let body = match self.first_chunk {
            true => body.into_stream().try_next().await?.unwrap_or_default(),
            false => body.bytes(MAX_BODY).await?,
        };
        let headers: BTreeMap<_, _> = head
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
            .collect();
        Ok(
            json!({"status": head.status.as_u16(), "headers": headers, "body": String::from_utf8_lossy(&body)}),
        )
    }

    async fn a2a(self, mesh: &Mesh) -> Result<Value> {
        let agent = match &self.url {
            Some(url) => meshling::a2a::Client::direct(url)?,
            None => mesh.agent_at(
                self.peer()?,
                &format!("a2a://{}", self.name.as_deref().unwrap_or("agent")),
            ),
        };
        let task_id = self.task_id.clone().unwrap_or_default();
        let mut message = Message::from(self.text);
        (message.task_id, message.context_id) = (self.task_id, self.context_id);
        let reply = match self.operation.as_str() {
            "send" => agent.send(message).await?,
            "start" => agent.start(message).await?,
            "get" => Reply::Task(agent.get(&task_id).await?),
            "wait" => Reply::Task(agent.wait(&task_id).await?),
            "cancel" => Reply::Task(agent.cancel(&task_id).await?),
            "stream" => {
                return Ok(
                    json!({"events": agent.stream(message).await?.try_collect::<Vec<_>>().await?}),
                );
            }
            other => bail!("unknown operation {other:?}"),
        };
        Ok(json!({"text": reply.text(), "state": reply.state().as_str(), "task": reply.task()}))
    }

    fn peer(&self) -> Result<Peer> {
        Ok(self.addr.parse()?)
    }
}

async fn describe_request(Extension(caller): Extension<Caller>, request: Request) -> Json<Value> {
    Json(
        json!({"sdk": "rust", "peer": caller.peer_id(), "method": request.method().as_str(), "path": request.uri().path()}),
    )
}
