use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use axum::{
    Json, Router,
    response::Redirect,
    routing::{get, post},
};
use http::{HeaderMap, Request};
use meshling::{
    Connections, Swarmd, Toolbox,
    a2a::{Agent, AgentCard, Client, Job},
    http::Listening,
    json, mcp,
    swarmd::Credentials,
};
use meshling_carrier::Direct;
use meshling_dev::{DevSwarmd, echo_agent};
use meshling_mcp_relay::{HttpTransport, Session};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::Url;

use super::{KIB, MIB, Trials, answer, filler};

pub(super) async fn try_all(trials: &mut Trials) -> Result<()> {
    tools(trials).await?;
    agents(trials).await?;
    swarmd(trials).await?;
    connections(trials).await?;
    logins(trials).await
}

pub(super) async fn serve(routes: Router) -> Result<Listening> {
    Ok(Listening::on("127.0.0.1:0", routes).await?)
}

/// Only the head is sent. A server refuses by the length, and hangs up on whoever is still writing.
pub(super) async fn posted(url: String, length: usize) -> Result<()> {
    let url: Url = url.parse()?;
    let (path, host) = (url.path(), url.authority());
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    );
    let (mut socket, mut response) = (TcpStream::connect(host).await?, String::new());
    socket.write_all(head.as_bytes()).await?;
    socket.read_to_string(&mut response).await?;
    ensure!(response.starts_with("HTTP/1.1 2"), response);
    Ok(())
}

pub(super) fn initialized() -> Value {
    let server = json!({"name": "endless", "version": "1"});
    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": server})
}

/// Answers every request after `initialize` with `result`, which is given a count.
fn mcp_routes(result: fn(usize) -> Value) -> Router {
    let count = Arc::new(AtomicUsize::new(0));
    let rpc = async move |Json(call): Json<Value>| {
        let result = match call["method"].as_str() {
            Some("initialize") => initialized(),
            _ => result(count.fetch_add(1, Ordering::Relaxed)),
        };
        Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": result}))
    };
    Router::new().route("/", post(rpc))
}

pub(super) async fn mcp_client(server: &Listening) -> Result<mcp::Client> {
    let transport = HttpTransport::new(Direct::default(), server.url().parse()?);
    Ok(mcp::Client::new(Session::over_http(transport, Duration::from_secs(10)).await?))
}

async fn mcp_server(result: fn(usize) -> Value) -> Result<(mcp::Client, Listening)> {
    let server = serve(mcp_routes(result)).await?;
    Ok((mcp_client(&server).await?, server))
}

fn endless_pages(page: usize) -> Value {
    json!({"tools": [], "nextCursor": page.to_string()})
}

pub(super) async fn serve_endless_agent() -> Result<Listening> {
    let endless = async |_: Job| std::future::pending::<Result<(), _>>().await;
    Ok(Listening::on("127.0.0.1:0", Agent::new(AgentCard::new("Endless", ""), endless)).await?)
}

/// With an OAuth credential for each of `providers`.
pub(super) async fn open_workspace(
    folder: &TempDir,
    providers: &[(&str, &Listening)],
) -> Result<Connections> {
    let credentials = Value::from_iter(providers.iter().map(|&(name, server)| {
        let config = json!({"endpoint": server.url(), "client_id": "soak"});
        (name, json!({"source": "oauth", "config": config}))
    }));
    let workspace = json!({
        "apiVersion": "swarmkit/v1",
        "kind": "Workspace",
        "metadata": {"id": "soak", "name": "Soak"},
        "credentials": credentials,
    });
    std::fs::write(folder.path().join("workspace.yaml"), workspace.to_string())?;
    Ok(Connections::open(folder.path()).await?)
}

async fn tools(trials: &mut Trials) -> Result<()> {
    let (many, _server) =
        mcp_server(|_| json!({"tools": vec![json!({"name": "t", "inputSchema": {}}); 50_001]}))
            .await?;
    trials.past("tools of one server", 50_000, many.tools()).await;
    let (paged, _server) = mcp_server(endless_pages).await?;
    trials.past("pages of tools", 1000, paged.tools()).await;
    let question = |_| json!({"resultType": "input_required", "requestState": "again"});
    let (curious, _server) = mcp_server(question).await?;
    trials.past("rounds of questions", 10, curious.call("ask", ())).await;
    let (wordy, _server) =
        mcp_server(|_| json!({"content": [{"type": "text", "text": filler(8 * MIB)}]})).await?;
    trials.past("an MCP answer over HTTP", 8 * MIB, wordy.call("talk", ())).await;

    let (models, completion) = (
        Toolbox::builder().build().models(),
        Request::post("/v1/completions").body(filler(16 * MIB + 1))?,
    );
    trials
        .past("a completion", 16 * MIB, answer(async { anyhow::Ok(models.send(completion).await) }))
        .await;
    Ok(())
}

async fn agents(trials: &mut Trials) -> Result<()> {
    let wordy = serve(Router::new().fallback(async || filler(MIB + 1))).await?;
    trials.past("a card", MIB, Client::direct(&wordy.url())?.card()).await;
    let echo = Listening::on("127.0.0.1:0", echo_agent()).await?;
    trials.past("an A2A request", 8 * MIB, posted(echo.url(), 8 * MIB + 1)).await;
    trials
        .past("an A2A message", 8 * MIB, Client::direct(&echo.url())?.send(filler(8 * MIB)))
        .await;
    trials.past("one task", 4 * MIB, Client::direct(&echo.url())?.send(filler(4 * MIB + 1))).await;

    let answering = |kind: &'static str, start: &'static str| {
        let answer =
            async move || ([("content-type", kind)], start.to_owned() + &filler(8 * MIB + 1));
        let card = async |headers: HeaderMap| {
            let capabilities = json!({"streaming": true});
            Json(json!({"name": "Wordy", "url": own_url(&headers), "capabilities": capabilities}))
        };
        serve(Router::new().route("/", post(answer)).fallback(card))
    };
    let wordy = answering("application/json", "").await?;
    trials.past("an A2A answer", 8 * MIB, Client::direct(&wordy.url())?.send("go")).await;
    let wordy = answering("text/event-stream", "data: ").await?;
    trials.past("an A2A event", 8 * MIB, Client::direct(&wordy.url())?.stream("go")).await;

    let endless = serve_endless_agent().await?;
    let client = Client::direct(&endless.url())?;
    for _ in 0..32 {
        futures::future::try_join_all((0..128).map(|_| client.start("go"))).await?;
    }
    trials.past("running tasks", 4096, client.start("go")).await;
    Ok(())
}

async fn swarmd(trials: &mut Trials) -> Result<()> {
    let dev = DevSwarmd::start().await?;
    let at = |base: &str, token: &str| {
        Swarmd::builder()
            .credentials(Credentials::new(dev.agent_id(), dev.client_secret()).urls(base, token))
            .build()
    };
    let wordy = serve(
        Router::new()
            .route("/token", post(async || filler(64 * KIB + 1)))
            .route(
                "/short",
                post(async || {
                    Json(json!({"access_token": "t", "token_type": "Bearer", "expires_in": 3600}))
                }),
            )
            .fallback(async || filler(8 * MIB + 1)),
    )
    .await?;
    trials
        .past(
            "a token answer",
            64 * KIB,
            at(dev.base_url(), &format!("{}/token", wordy.url()))?.subscriptions(),
        )
        .await;
    let token = format!("{}/short", wordy.url());
    trials.past("a registry page", 8 * MIB, at(&wordy.url(), &token)?.subscriptions()).await;

    let paged =
        serve(Router::new().fallback(async || Json(json!({"content": [], "totalPages": 101}))))
            .await?;
    trials
        .past("pages of the registry", "100 pages", at(&paged.url(), &token)?.subscriptions())
        .await;

    let swarmd = dev.join()?;
    dev.add_mcp_server("paged", mcp_routes(endless_pages))?;
    dev.grant("paged").await?;
    trials.past("pages of tools on Swarmd", 100, swarmd.mcp("paged").await?.tools()).await;
    let request = Request::post("/chat/completions").body(filler(32 * MIB + 1))?;
    trials
        .past(
            "a request to Swarmd",
            32 * MIB,
            answer(swarmd.gateway(&dev.gateway_id()).send(request)),
        )
        .await;
    let server = swarmd.serve(echo_agent()).at("127.0.0.1:0").await?;
    trials
        .past("an admin request", MIB, posted(format!("{}/admin/webhook", server.url()), MIB + 1))
        .await;
    Ok(())
}

async fn connections(trials: &mut Trials) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let connections = Connections::open(folder.path()).await?;
    let page = connections.serve().at("127.0.0.1:0").await?;
    trials
        .past(
            "an API request",
            8 * MIB,
            posted(format!("{}/api/mcp/any/invoke", page.url()), 8 * MIB + 1),
        )
        .await;

    let (credentials, skill) = (connections.credentials(), filler(MIB + 1));
    trials.past("a skill file", MIB, credentials.workspace().put_skill("wordy", &skill)).await;
    let rows = async {
        for _ in 0..50_000 {
            credentials.audit(Default::default()).await;
        }
        Ok(())
    };
    trials.logged("audit rows", "10000 are waiting", rows).await;

    let (secret, workspace) = (folder.path().join("secret"), folder.path().join("workspace.yaml"));
    std::fs::write(&secret, filler(MIB + 1))?;
    let read = connections
        .credentials()
        .resolve_reference(&format!("file:{}", secret.display()), None)
        .await;
    trials.past("a secret file", MIB, ready(read)).await;
    std::fs::rename(secret, workspace)?;
    trials.past("a workspace file", MIB, connections.credentials().workspace().reload()).await;
    connections.close().await;
    Ok(())
}

fn own_url(headers: &HeaderMap) -> String {
    format!("http://{}", String::from_utf8_lossy(headers["host"].as_bytes()))
}

async fn logins(trials: &mut Trials) -> Result<()> {
    let metadata = async |headers: HeaderMap| {
        let issuer = own_url(&headers);
        Json(json!({
            "issuer": issuer, "authorization_endpoint": issuer, "token_endpoint": issuer,
            "code_challenge_methods_supported": ["S256"],
        }))
    };
    let sound =
        serve(Router::new().route("/.well-known/oauth-authorization-server", get(metadata)))
            .await?;
    let wordy = serve(Router::new().fallback(get(async || filler(MIB + 1)))).await?;
    let circular = serve(Router::new().fallback(get(async || Redirect::to("/again")))).await?;
    let (folder, back) = (tempfile::tempdir()?, "http://127.0.0.1/".parse()?);
    let providers = [("sound", &sound), ("wordy", &wordy), ("circular", &circular)];
    let connections = open_workspace(&folder, &providers).await?;
    let login = |name| connections.credentials().login(name, "owner").in_browser(&back);

    trials.past("a provider's answer", MIB, login("wordy")).await;
    trials.past("redirects", "limit of 3", login("circular")).await;
    for _ in 0..10_000 {
        login("sound").await?;
    }
    trials.past("pending logins", 10_000, login("sound")).await;
    connections.close().await;
    Ok(())
}
