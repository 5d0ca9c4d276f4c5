//! Serves an agent on Swarmd, and carries out one command for each line of JSON on stdin.

use std::time::Duration;

use anyhow::{Result, bail};
use meshling::{
    Swarmd, Toolbox,
    a2a::{Agent, AgentCard, Answer, Job},
    http::BoxError,
    json, mcp,
    swarmd::{Environment, Error},
};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main]
async fn main() -> Result<()> {
    let swarmd = Swarmd::builder().environment(Environment::process()).build()?;
    let toolbox = Toolbox::builder().source(swarmd.clone()).poll_interval(Duration::MAX).build();
    let card = AgentCard::new("Actor", "Follows the tests' script.").with_skill("act", "Acts.");
    let server = swarmd.serve(Agent::new(card, act)).at("127.0.0.1:0").await?;
    println!("{}", json!({"url": server.url()}));

    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let result = carry_out(&swarmd, &toolbox, &line.parse()?)
            .await
            .or_else(|error| error.downcast().map(kind))?;
        println!("{}", json!({"ok": true, "result": result}));
    }
    Ok(())
}

/// `ask` asks a question and `forever` never ends. Anything else comes back word by word.
async fn act(job: Job) -> Result<Answer, BoxError> {
    match job.text().as_str() {
        "ask" => return Ok(Answer::question("which one?")),
        "forever" => std::future::pending().await,
        text => text.split(' ').try_for_each(|word| job.write(format!("<{word}>")))?,
    }
    Ok(().into())
}

async fn carry_out(swarmd: &Swarmd, toolbox: &Toolbox, command: &Value) -> Result<Value> {
    let text = |member: &str| command[member].as_str().unwrap_or_default();
    let server = || text("server").parse().map(|id| swarmd.mcp_at(id));
    Ok(match text("cmd") {
        "subscriptions" => json!(swarmd.subscriptions().await?),
        "gateways" => json!(swarmd.llm_gateways().await?),
        "refresh_card" => json!(swarmd.refresh_card().await?),
        "servers" => swarmd
            .mcp_servers()
            .await?
            .iter()
            .map(|server| json!([server.mcp_server_id, server.namespace()]))
            .collect(),
        "tools" => json!(server()?.tools().await.map_err(Error::from)?),
        "call" => json!(server()?.call(text("tool"), &command["args"]).await.map_err(Error::from)?),
        "raw" => server()?.raw(text("method"), Value::Null).await.map_err(Error::from)?,
        "catalog" => toolbox.catalog().await.entries().map(|entry| entry.name()).collect(),
        "ask" => {
            let agent = swarmd.agent(text("agent")).with_poll_interval(Duration::from_millis(20));
            agent.send(text("text")).await?.text().into()
        }
        other => bail!("there is no command {other:?}"),
    })
}

/// By the name of the Python SDK's exception.
fn kind(error: Error) -> Value {
    match error {
        Error::NotSubscribed(_) => json!(["McpNotSubscribedError"]),
        Error::Token(_) => json!(["TokenRefreshError"]),
        Error::Mcp(mcp::Error::Rpc { code, .. }) => json!(["McpJsonRpcError", code]),
        other => json!([other.to_string()]),
    }
}
