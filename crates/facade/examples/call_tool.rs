//! Joins the mesh that the environment describes, and calls a tool on it.

use meshling::{Mesh, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mesh = Mesh::from_env()?.join().await?;

    let calc = mesh.mcp("mcp://calc").await?;
    let sum = calc.call("add", json!({"a": 2, "b": 3})).await?;
    println!("2 + 3 = {}", sum.text());

    mesh.close().await;
    Ok(())
}
