//! An agent on a port with each store, and the callers that load it or any other.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::{Extension, Router};
use futures::future::try_join_all;
use meshling::{
    a2a::{Client, PostgresStore, Requester, SqliteStore},
    http::Listening,
    json,
};
use meshling_bench::{Command, obey, postgres::Postgres};
use meshling_dev::echo_agent;

const IN_FLIGHT: usize = 32;

pub(crate) async fn run_database() -> Result<()> {
    let server = Postgres::new()?;
    obey(json!({"url": server.url()}), async |_| Ok(0.0)).await
}

/// `BENCH_STORE` is a database's URL, a file, or nothing for memory.
pub(crate) async fn run_agent() -> Result<()> {
    let agent = match std::env::var("BENCH_STORE")?.as_str() {
        "" => echo_agent(),
        url if url.contains("://") => {
            echo_agent().with_shared_store(PostgresStore::connect(url, "echo").await?)
        }
        file => echo_agent().with_shared_store(SqliteStore::open(file).await?),
    };
    // With an owner, a task is also indexed for listing.
    let named = Router::new().fallback_service(agent).layer(Extension(Requester("bench".into())));
    let server = Listening::on("127.0.0.1:0", named).await?;
    obey(json!({"url": server.url()}), async |_| Ok(0.0)).await
}

/// Tasks a second, over `count` milliseconds of blocking sends.
pub(crate) async fn load(command: &Command) -> Result<f64> {
    let agent = Client::direct(command.text("url"))?.without_streaming();
    agent.send("hello").await?;
    let (length, since) = (Duration::from_millis(command.number("count")? as u64), Instant::now());
    let caller = |_| {
        let agent = agent.clone();
        tokio::spawn(async move {
            let mut done = 0;
            while since.elapsed() < length {
                let reply = agent.send("hello").await?;
                ensure!(
                    reply.task().is_some() && reply.text() == "echo: hello",
                    "the answer is {reply:?}"
                );
                done += 1;
            }
            Ok(done)
        })
    };
    let done: u32 =
        try_join_all((0..IN_FLIGHT).map(caller)).await?.into_iter().sum::<Result<_>>()?;
    Ok(f64::from(done) / since.elapsed().as_secs_f64())
}
