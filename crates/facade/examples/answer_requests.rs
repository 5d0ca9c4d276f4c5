//! Answers other members, greeting each by its verified name.

use axum::{Extension, Router, routing::get};
use meshling::{Caller, Mesh};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mesh = Mesh::from_env()?.join().await?;

    let greet = async |Extension(caller): Extension<Caller>| format!("hello, {}", caller.peer_id());
    let agent = mesh.accept_a2a("agent", Router::new().route("/hello", get(greet))).await?;
    println!("answering at {}/hello", agent.url());

    agent.closed().await;
    Ok(())
}
