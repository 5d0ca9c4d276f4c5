//! The other two ways, and one toolbox over all three.

use anyhow::Result;
use meshling::{
    Connections, Mesh, Toolbox, connections::credentials::Credentials, json, mcp::Functions,
};
use meshling_dev::DevSwarmd;

use super::Story;

pub(super) async fn show(story: &mut Story, mesh: Mesh) -> Result<()> {
    let platform = DevSwarmd::start().await?;
    let swarmd = platform.join()?;
    let reply = swarmd.agent("echo").send("through the relay").await?;
    story.tell(
        "On a stand-in for Swarmd, it got a token and asked an agent",
        [("platform", platform.base_url()), ("reply", &reply.text())],
    )?;

    let (folder, secret) = (tempfile::tempdir()?, hex::encode(rand::random::<[u8; 16]>()));
    let diary =
        Functions::new().tool("today", "Lists today's events.", async |(), _| Ok("lunch at noon"));
    let diary = Toolbox::builder().source(diary).build().serve_http("127.0.0.1:0", &secret).await?;
    let workspace = json!({
        "apiVersion": "swarmkit/v1",
        "kind": "Workspace",
        "metadata": {"id": "demo", "name": "Demo"},
        "credentials": {"key": {"source": "env", "config": {"env": "DIARY_KEY"}}},
        "mcp_servers": [{"id": "diary", "transport": "http", "endpoint": diary.url(), "credentials_ref": "key"}],
    });
    std::fs::write(folder.path().join("workspace.yaml"), workspace.to_string())?;
    let credentials =
        Credentials::builder(folder.path()).variables([("DIARY_KEY", secret)]).open().await?;
    let connections = Connections::new(credentials);
    let events = connections.mcp("diary").await?.call("today", ()).await?;
    story.tell(
        "It called a server directly, with a credential from its workspace",
        [("server", &diary.url()), ("today()", &events.text())],
    )?;

    let toolbox = Toolbox::builder().source(connections).source(swarmd).source(mesh).build();
    let catalog = toolbox.catalog().await;
    let names: Vec<_> = catalog.entries().map(|entry| entry.name()).collect();
    let sum = catalog.call("mesh_calc__add", json!({"a": 20, "b": 22})).await?;
    story.tell(
        "One toolbox has all three ways",
        [("tools", &names.join(", ")), ("add(20, 22)", &sum.text())],
    )?;
    toolbox.close().await;
    Ok(())
}
