async fn talking(agent: meshling::a2a::Client) -> crate::Result {
    use meshling::a2a::TaskState;

    let reply = agent.send("Which report?").await?;
    if reply.state() == TaskState::InputRequired {
        agent.send(reply.follow_up("The March one")).await?;
    }
    Ok(())
}

async fn being_one(mesh: meshling::Mesh, swarmd: meshling::Swarmd) -> crate::Result {
    use meshling::a2a::{Agent, AgentCard, Answer, Job};
    use meshling::http::Listening;

    let card = AgentCard::new("Librarian", "Finds reports.").with_skill("find", "Finds a report.");
    let agent = Agent::new(card, async |job: Job| {
        if job.text().is_empty() {
            return Ok(Answer::question("Which report?"));
        }
        job.progress("Searching");
        job.write("Here it is: ")?;
        Ok("March.pdf".into())
    });

    mesh.accept_a2a("agent", agent.clone()).await?; // on a mesh
    let server = swarmd.serve(agent.clone()).await?; // on Swarmd
    let server = Listening::on("127.0.0.1:8080", agent).await?; // on a port, for anyone
    Ok(())
}

async fn being_told(
    agent: meshling::a2a::Client,
    secret: &str,
    request: http::Request<Vec<u8>>,
) -> crate::Result {
    use meshling::a2a::PushConfig;

    let webhook = PushConfig::new("https://hooks.example.com/a2a").with_token(secret);
    agent.with_push_config(webhook.clone()).start("Write the report.").await?;

    // In the webhook's handler. It fails unless the request carries the token.
    let event = webhook.read(request.headers(), request.body())?;
    println!("{:?} is {:?}", event.task_id(), event.state());
    Ok(())
}
