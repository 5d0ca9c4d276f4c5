async fn calling() -> crate::Result {
    let connections = meshling::Connections::open(".").await?;
    let events = connections.as_user("ann").mcp("diary").await?.call("today", ()).await?;
    let reply = connections.agent("planner").send("hello").await?;
    Ok(())
}
