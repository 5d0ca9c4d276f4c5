//! A tool that others find at `mcp://greeter`.

use meshling::{Mesh, mcp::Functions};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Greet {
    name: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let greet = async |Greet { name }, _| Ok(format!("hello, {name}"));
    let tools = Functions::new().tool("greet", "Greets someone by name.", greet);
    let mesh = Mesh::from_env()?.join().await?;
    mesh.serve_mcp("greeter", tools).announce().await?.closed().await;
    Ok(())
}
