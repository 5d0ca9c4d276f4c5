//! What a member does on the path with a round trip of 200 ms.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use meshling::{
    Mesh, Peer, PeerId, json,
    mcp::{Client, Functions},
    mesh::Builder,
};
use meshling_bench::{Command, add, megabytes_a_second};
use tokio::time::sleep;

/// By then the large answer has begun to arrive.
const INTO_A_RESULT: Duration = Duration::from_millis(100);
/// By then the windows have grown, and the link is full.
const INTO_A_BODY: Duration = Duration::from_secs(3);

pub(crate) async fn join(builder: Builder, router: &str) -> Result<Mesh> {
    let mesh = builder.pin_routers([router.parse::<Peer>()?]).join().await?;
    let text = async |asked: HashMap<String, usize>, _| Ok("x".repeat(asked["length"]));
    mesh.serve_mcp("texts", Functions::new().tool("text", "", text)).await?;
    Ok(mesh)
}

pub(crate) async fn carry_out(mesh: &Mesh, peer: PeerId, command: &Command) -> Result<f64> {
    if command.text("cmd") == "start" {
        return start(peer, command).await;
    }
    let count = command.number("count")?;
    let texts = mesh.stateful().mcp_at(peer, "texts").await?;
    match command.text("cmd") {
        "first_result" => result(&texts, count).await,
        "result" => result(&texts, count).await.and(result(&texts, count).await),
        "beside_a_result" => {
            result(&texts, count).await?;
            Ok(tokio::try_join!(result(&texts, count), small_call(&texts, INTO_A_RESULT))?.1)
        }
        "beside_a_body" => Ok(tokio::try_join!(
            crate::download(mesh, peer, count),
            small_call(&texts, INTO_A_BODY)
        )?
        .1),
        other => bail!("there is no command {other:?}"),
    }
}

/// The seconds that a new member takes to enroll, join, and get a tool's answer.
async fn start(provider: PeerId, command: &Command) -> Result<f64> {
    let since = Instant::now();
    let builder = Mesh::builder(command.text("url")).token_file(command.text("token_path"));
    let mesh = builder.pin_routers([command.text("router").parse::<Peer>()?]).join().await?;
    add(&mesh.mcp_at(provider, "mcp://calc").await?).await?;
    let took = since.elapsed();
    mesh.close().await;
    Ok(took.as_secs_f64())
}

/// Returns the megabytes a second.
async fn result(texts: &Client, length: usize) -> Result<f64> {
    let since = Instant::now();
    ensure!(texts.call("text", json!({"length": length})).await?.text().len() == length);
    Ok(megabytes_a_second(length, since))
}

/// Returns the milliseconds.
async fn small_call(texts: &Client, after: Duration) -> Result<f64> {
    sleep(after).await;
    let since = Instant::now();
    result(texts, 1).await?;
    Ok(since.elapsed().as_secs_f64() * 1e3)
}
