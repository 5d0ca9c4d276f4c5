//! Catalogs and searches, which drop what is past their limits.

use anyhow::Result;
use futures::future::try_join_all;
use meshling::{Mesh, Toolbox, json, mcp::Functions, toolbox::MeshSource};
use meshling_dev::DevMesh;
use serde_json::Value;

use super::Trials;

pub(super) async fn try_all(trials: &mut Trials) -> Result<()> {
    let dev = DevMesh::builder().without_provider().start().await?;
    let (caller, crowded, deep) = tokio::try_join!(dev.join(), dev.join(), dev.join())?;

    announce(&crowded, 257, 0).await?;
    let services = caller.services_of(crowded.peer_id()).await?;
    trials.stopped_at("services of a catalog", 256, services.len());

    announce(&deep, 5, 257).await?;
    let peer = deep.peer_id().to_string();
    let tools = find(&caller, json!({"peer_id": peer, "service_name": "s0"})).await?;
    trials.stopped_at("tools found in a service", 256, tools.len());
    let rows = find(&caller, json!({"peer_id": peer})).await?;
    trials.stopped_at("rows of a search", 1024, rows.len());

    tokio::join!(caller.close(), crowded.close(), deep.close());
    Ok(())
}

pub(super) async fn find(mesh: &Mesh, query: Value) -> Result<Vec<Value>> {
    let toolbox = Toolbox::builder().source(MeshSource::from(mesh.clone()).progressive()).build();
    Ok(serde_json::from_str(&toolbox.call("find_remote_tools", query).await?.text())?)
}

async fn announce(provider: &Mesh, services: usize, tools: usize) -> Result<()> {
    let serve = async |service: usize| {
        let tools = (0..tools).fold(Functions::new(), |tools, number| {
            tools.tool(&format!("t{number}"), "", async |(), _| Ok(()))
        });
        provider.serve_mcp(&format!("s{service}"), tools).announce().await
    };
    try_join_all((0..services).map(serve)).await?;
    Ok(())
}
