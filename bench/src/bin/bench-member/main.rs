//! A member that answers and calls. It is a program of its own, since its memory is measured.

mod far;

use std::{
    convert::Infallible,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use axum::{Json, Router, extract::Path, routing::get};
use bytes::Bytes;
use futures::{TryStreamExt, future::try_join_all, stream};
use http::Request;
use meshling::{
    Mesh, PeerId,
    a2a::{Agent, AgentCard, Job},
    http::Body,
    json,
    mesh::HttpClient,
};
use meshling_dev::echo_agent;

use meshling_bench::{Command, MIB, add, as_task, megabytes_a_second, obey};

const CHUNK: usize = 64 * 1024;
const IN_FLIGHT: usize = 64;
const SLOW_WORK: Duration = Duration::from_millis(500);

#[tokio::main]
async fn main() -> Result<()> {
    let builder = Mesh::from_env()?.tune(|tuning| tuning.limits.requests_per_second = u32::MAX);
    let mesh = match std::env::var("BENCH_ROUTER") {
        Ok(router) => far::join(builder, &router).await?,
        Err(_) => builder.join().await?,
    };
    mesh.accept_a2a("agent", echo_agent()).await?;
    let slow = async |_: Job| {
        tokio::time::sleep(SLOW_WORK).await;
        Ok(UNIX_EPOCH.elapsed()?.as_micros().to_string())
    };
    mesh.accept_a2a("slow", Agent::new(AgentCard::new("Slow", "Says when it was done."), slow))
        .await?;
    let bulk = async |Path(mebibytes): Path<usize>| {
        let chunks = std::iter::repeat_n(
            Ok::<_, Infallible>(Bytes::from(vec![0; CHUNK])),
            mebibytes * MIB / CHUNK,
        );
        axum::body::Body::from_stream(stream::iter(chunks))
    };
    let plain = Router::new()
        .route("/small", get(async || Json(json!({"sdk": "rust"}))))
        .route("/{mebibytes}", get(bulk));
    mesh.accept_a2a("plain", plain).await?;
    let ready = json!({"peer_id": mesh.peer_id().to_string()});
    obey(ready, async |command| as_task(carry_out(mesh.clone(), command)).await).await
}

async fn carry_out(mesh: Mesh, command: Command) -> Result<f64> {
    let peer: PeerId = command.text("addr").parse()?;
    let (http, plain) = (mesh.http(), HttpClient::url(peer, "a2a://plain")?);
    let small = format!("{plain}/small");
    match command.text("cmd") {
        "mcp" => {
            let calc = mesh.mcp_at(peer, "mcp://calc").await?;
            command.time(|| add(&calc)).await
        }
        "a2a" => {
            let agent = mesh.agent(peer);
            let send = || async {
                ensure!(agent.send("hello").await?.text() == "echo: hello");
                Ok(())
            };
            command.time(send).await
        }
        "late_answer" => {
            let (agent, mut delays) = (mesh.agent_at(peer, "a2a://slow"), Vec::new());
            for _ in 0..command.number("count")? {
                let ready_at: u128 = agent.send("go").await?.text().parse()?;
                delays.push(UNIX_EPOCH.elapsed()?.as_micros() - ready_at);
            }
            delays.sort_unstable();
            Ok(delays[delays.len() / 2] as f64)
        }
        "get" => command.time(|| fetch(&http, &small)).await,
        "load" => {
            let (each, since) = (command.number("count")? / IN_FLIGHT, Instant::now());
            let caller = |_| {
                let (http, url) = (http.clone(), small.clone());
                tokio::spawn(async move {
                    for _ in 0..each {
                        fetch(&http, &url).await?;
                    }
                    anyhow::Ok(())
                })
            };
            try_join_all((0..IN_FLIGHT).map(caller)).await?.into_iter().collect::<Result<()>>()?;
            Ok((each * IN_FLIGHT) as f64 / since.elapsed().as_secs_f64())
        }
        "download" => download(&mesh, peer, command.number("count")?).await,
        _ => far::carry_out(&mesh, peer, &command).await,
    }
}

/// Returns the megabytes a second.
async fn download(mesh: &Mesh, peer: PeerId, mebibytes: usize) -> Result<f64> {
    let plain = HttpClient::url(peer, "a2a://plain")?;
    // Connecting is not timed, for any contender.
    fetch(&mesh.http(), &format!("{plain}/small")).await?;
    let url = format!("{plain}/{mebibytes}");
    let since = Instant::now();
    let response = mesh.http().send(Request::get(url).body(Body::default())?).await?;
    let chunks = response.into_body().into_stream();
    let length = chunks.try_fold(0, |sum, chunk| std::future::ready(Ok(sum + chunk.len()))).await?;
    ensure!(length == mebibytes * MIB);
    Ok(megabytes_a_second(length, since))
}

async fn fetch(http: &HttpClient, url: &str) -> Result<()> {
    let response = http.send(Request::get(url).body(Body::default())?).await?;
    ensure!(response.status() == 200, "the status is {}", response.status());
    response.into_body().bytes(MIB).await?;
    Ok(())
}
