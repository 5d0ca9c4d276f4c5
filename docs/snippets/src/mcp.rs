async fn using(server: meshling::mcp::Client) -> crate::Result {
    use futures::StreamExt;
    use meshling::{json, mcp::rmcp::model::Reference};

    let instructions = server.about().await?.instructions;
    let notes = server.read(&server.resources().await?[0].uri).await?.contents;
    let messages = server.prompt("review", json!({"language": "Rust"})).await?.messages;
    let languages = server.complete(Reference::for_prompt("review"), "language", "Ru", ()).await?;

    let task = server.call("reindex", ()).start().await?; // it goes on at the server
    let mut updates = server.subscribe("notes://today").await?;
    let changed = updates.next().await;
    let result = task.result().await?;
    Ok(())
}

async fn answering(server: meshling::mcp::Client) -> crate::Result {
    use meshling::mcp::{Elicitor, Handlers, LogLevel, Root};

    let handlers = Handlers::builder()
        .roots([Root::new("file:///srv/project")])
        .forms(Elicitor::new(async |_question| None)) // the form's fields, or None to decline
        .urls(async |page| page.url.starts_with("https://login.example.com/"))
        .log(LogLevel::Info, |message| eprintln!("{}", message.data))
        .build();
    let result = server.with_handlers(handlers).call("deploy", ()).await?;
    Ok(())
}
