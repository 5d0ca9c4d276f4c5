//! An agent for work that takes long, with its tasks in a file or, given `DATABASE_URL`, in PostgreSQL.

use std::{env, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use meshling::{
    a2a::{Agent, AgentCard, Answer, Job, PostgresStore, SqliteStore},
    http::{BoxError, Listening},
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let card = AgentCard::new("Writer", "Writes as many chapters as it is asked for.");
    let mut agent = Agent::new(card, write).with_resume(write).with_push();
    agent = match env::var("DATABASE_URL") {
        Ok(url) => agent.with_shared_store(PostgresStore::connect(&url, "writer").await?),
        Err(_) => agent.with_shared_store(SqliteStore::open("tasks.db").await?),
    };
    if let Ok(url) = env::var("PUBLIC_URL") {
        agent = agent.with_public_url(&url)?;
    }

    let routes = Router::new()
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(agent.clone())
        .fallback_service(agent.clone());
    let server =
        Listening::on(env::var("LISTEN").unwrap_or("127.0.0.1:8080".into()), routes).await?;
    agent.start();
    println!("{}", server.url());

    asked_to_stop().await?;
    agent.drain().await;
    server.close().await;
    Ok(())
}

/// It starts after its last checkpoint, so it serves for a new task and for a resumed one.
async fn write(job: Job) -> Result<Answer, BoxError> {
    let Ok(chapters) = job.text().trim().parse::<u64>() else {
        return Ok(Answer::question("How many chapters?"));
    };
    let written = job.last_checkpoint().and_then(|written| written.as_u64()).unwrap_or(0);
    for chapter in written + 1..=chapters {
        tokio::time::sleep(Duration::from_secs(1)).await;
        job.write(format!("Chapter {chapter}\n"))?;
        job.checkpoint(chapter).await?;
    }
    Ok("The end".into())
}

async fn ready(State(agent): State<Agent>) -> StatusCode {
    if agent.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn metrics(State(agent): State<Agent>) -> String {
    format!("# TYPE tasks_running gauge\ntasks_running {}\n", agent.running())
}

/// Ctrl-C, or the signal with which a platform stops a process.
async fn asked_to_stop() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            interrupted = tokio::signal::ctrl_c() => interrupted,
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}
