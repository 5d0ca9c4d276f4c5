//! What needs no mesh: Swarmd, Connections, the toolbox and the authorizer.

use anyhow::{Context, Result, bail, ensure};
use http::Request;
use meshling::{
    Connections, Swarmd, Toolbox,
    http::Body,
    json,
    mcp::{Client, Functions},
    toolbox::Group,
};
use meshling_carrier::Http;
use meshling_mcp_relay::Session;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Mutex,
};

use meshling_bench::{Command, MIB, add, as_task, obey};

use crate::authz;

pub(crate) async fn run() -> Result<()> {
    let page = Connections::open(".").await?.serve().at("127.0.0.1:0").await?;
    let (swarmd, http) = (Swarmd::from_env()?, Http::default());
    let carry_out = async |command| as_task(carry_out(swarmd.clone(), http.clone(), command)).await;
    obey(json!({"url": page.url()}), carry_out).await
}

async fn carry_out(swarmd: Swarmd, http: Http, command: Command) -> Result<f64> {
    match command.text("cmd") {
        "authorize" => authz::time(&command.0),
        "swarmd" => {
            let calc = swarmd.mcp("calc").await?;
            command.time(|| add(&calc)).await
        }
        "bare_post" => bare_post(&swarmd, &command).await,
        "invoke" => command.time(|| invoke(&http, command.text("url"))).await,
        "list" => list(&command).await,
        other => bail!("there is no command {other:?}"),
    }
}

/// The same tool call as prepared bytes on a socket, which no SDK could beat.
async fn bare_post(swarmd: &Swarmd, command: &Command) -> Result<f64> {
    let server = swarmd.mcp_servers().await?.pop().context("there is no server")?.mcp_server_id;
    let (token, host) = (swarmd.relay().token().await?, command.text("host"));
    let params = json!({"name": "add", "arguments": {"a": 2, "b": 3}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request = format!(
        "POST /relay/v1/mcp-servers/{server}/mcp HTTP/1.1\r\nhost: {host}\r\n\
         authorization: Bearer {}\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{call}",
        token.expose(),
        call.to_string().len()
    );
    let socket = Mutex::new(TcpStream::connect(host).await?);
    let once = || async {
        let (mut socket, mut response) = (socket.lock().await, Vec::with_capacity(1024));
        socket.write_all(request.as_bytes()).await?;
        socket.read_buf(&mut response).await?;
        ensure!(str::from_utf8(&response)?.contains(r#""text":"5""#));
        Ok(())
    };
    command.time(once).await
}

async fn invoke(http: &Http, url: &str) -> Result<()> {
    let call = json!({"tool": "add", "arguments": {"a": 2, "b": 3}}).to_string();
    let request = Request::post(format!("{url}/api/mcp/calc/invoke"))
        .header("content-type", "application/json");
    let answer = http.send(request.body(Body::from(call))?).await?.into_body().bytes(MIB).await?;
    let answer: serde_json::Value = serde_json::from_slice(&answer)?;
    ensure!(answer["result"]["content"][0]["text"] == "5", "{answer}");
    Ok(())
}

/// From a new toolbox to its whole catalogue, over HTTP from a server with that many tools.
async fn list(command: &Command) -> Result<f64> {
    let (count, token) = (command.number("tools")?, "a-token-of-some-length");
    let tools = (0..count).fold(Functions::new(), |tools, number| {
        tools.tool(&format!("tool_{number}"), "Does one of many things.", async |(), _| Ok(()))
    });
    let server = Toolbox::builder().source(tools).build().serve_http("127.0.0.1:0", token).await?;
    let (http, bearer) = (Http::default(), format!("Bearer {token}").parse::<http::HeaderValue>()?);
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let http = http.clone();
        request.headers_mut().insert("authorization", bearer.clone());
        async move { http.send(request).await }
    });
    let client = Client::new(Session::with_url(service, server.url().parse()?, None).await?);
    let once = || async {
        let catalog =
            Toolbox::builder().source(Group::mcp("many", client.clone())).build().catalog().await;
        ensure!(catalog.entries().len() == count, "{:?}", catalog.failures());
        Ok(())
    };
    command.time(once).await
}
