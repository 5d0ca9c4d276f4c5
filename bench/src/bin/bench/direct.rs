//! What needs no mesh: Swarmd, Connections, the toolbox and the authorizer.

use anyhow::{Result, bail, ensure};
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
        "invoke" => command.time(|| invoke(&http, command.text("url"))).await,
        "list" => list(&command).await,
        other => bail!("there is no command {other:?}"),
    }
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
