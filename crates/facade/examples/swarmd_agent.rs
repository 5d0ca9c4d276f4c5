//! Answers on Swarmd, with the help of a tool that it has been granted.

use meshling::{
    Swarmd,
    a2a::{Agent, AgentCard, Job},
    json,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init(); // A handler's errors are logged, not sent.
    let swarmd = Swarmd::from_env()?;

    let calc = swarmd.mcp("calc").await?;
    let agent =
        Agent::new(AgentCard::new("Doubler", "Doubles a number."), async move |job: Job| {
            let number: f64 = job.text().parse()?;
            Ok(calc.call("add", json!({"a": number, "b": number})).await?.text())
        });

    let server = swarmd.serve(agent).await?;
    println!("answering at {}", server.url());
    server.closed().await;
    Ok(())
}
