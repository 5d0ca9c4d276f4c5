async fn joining(url: &str, path: &str, dir: &str) -> crate::Result {
    use meshling::Mesh;

    let mesh = Mesh::from_env()?.join().await?;
    // Or, with no variables:
    let mesh = Mesh::builder(url).token_file(path).state_dir(dir).join().await?;
    Ok(())
}

async fn calling_tools(mesh: meshling::Mesh, limit: std::time::Duration) -> crate::Result {
    #[derive(serde::Serialize)]
    struct Add {
        a: f64,
        b: f64,
    }
    #[derive(serde::Deserialize)]
    struct Sum {
        sum: f64,
    }

    let calc = mesh.mcp("mcp://calc").await?;
    let tools = calc.tools().await?;
    let Sum { sum } = calc.call("add", Add { a: 2.0, b: 3.0 }).timeout(limit).await?.parse()?;
    Ok(())
}

async fn holding_a_session(mesh: meshling::Mesh) -> crate::Result {
    let browser = mesh.stateful().mcp("mcp://browser").await?;
    match browser.call("click", meshling::json!({"ref": "e7"})).await {
        Err(meshling::mcp::Error::SessionReplaced) => println!("the page is gone; open it again"),
        result => println!("{}", result?.text()),
    }
    Ok(())
}

async fn other_http(mesh: meshling::Mesh) -> crate::Result {
    let reply = mesh.agent("a2a://helper").send("hello").await?; // or mesh.agent(peer)
    let request = http::Request::get("http://mesh/inference/llm/v1/models").body("")?;
    let models = mesh.http().send(request).await?.into_body().bytes(1 << 20).await?;

    for found in mesh.browse("a2a").await? {
        println!("{}: {}", found.service, found.description);
    }
    Ok(())
}

async fn narrowing(builder: meshling::mesh::Builder, ttl: std::time::Duration) -> crate::Result {
    use meshling::mesh::{Task, TaskRule};

    let mesh = builder.egress_floor([("jurisdiction", "eu")]).join().await?; // for every call
    let gold = mesh.requiring([("tier", "gold")]); // for this handle's calls

    let only_adding = TaskRule::services(["mcp://calc"]).tools(["add"]);
    let task = Task::new("sums").allow(only_adding).lasting(ttl);
    let helper = mesh.attenuate(&task)?.seal()?; // a handle for a sub-task
    Ok(())
}

async fn testing() -> crate::Result {
    let dev = meshling_dev::DevMesh::start().await?;
    let agent = dev.join().await?;
    let caller = dev.join().await?;
    Ok(())
}

async fn going_public(mesh: meshling::Mesh, agent: meshling::a2a::Agent) -> crate::Result {
    use meshling::mesh::Ingress;

    let helper = mesh.accept_a2a("helper", agent).public(Ingress::edge()).await?;
    println!("{:?}", helper.public_url());
    Ok(())
}
