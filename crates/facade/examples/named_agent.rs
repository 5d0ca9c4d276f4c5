//! An agent that others find as `a2a://shouter`.

use meshling::Mesh;
use meshling::a2a::{Agent, AgentCard, Job};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let card = AgentCard::new("Shouter", "Repeats what it is told, louder.");
    let agent = Agent::new(card, async |job: Job| Ok(job.text().to_uppercase()));
    let mesh = Mesh::from_env()?.join().await?;
    mesh.accept_a2a("shouter", agent).announce().await?.closed().await;
    Ok(())
}
