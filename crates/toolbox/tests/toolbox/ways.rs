use std::{fs, time::Duration};

use meshling_a2a_http::{Agent, AgentCard, Job, Listening};
use meshling_connections::Connections;
use meshling_dev::{Calc, DevMesh, DevSwarmd, PolicyConfig, echo_agent};
use meshling_toolbox::{MeshSource, Toolbox};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{failing, names, once};

pub(crate) fn granting(services: &str) -> PolicyConfig {
    let role = format!(
        "{{name: 'mesh:role:node', allowed_services: [{services}], allowed_targets: ['*'], allowed_publish: ['*']}}"
    );
    format!("roles: [{role}]").parse().unwrap()
}

#[tokio::test]
async fn it_follows_what_a_mesh_announces_and_withdraws() {
    let dev = DevMesh::start().await.unwrap();
    let source = MeshSource::from(dev.member().calls_only());
    let toolbox =
        Toolbox::builder().source(source).poll_interval(Duration::from_millis(50)).build();
    let first = toolbox.catalog().await;
    assert!(names(&first).starts_with(&["mesh_calc__add", "mesh_calc__echo"]), "{first:?}");

    let other = dev.join().await.unwrap();
    let helper =
        other.accept_a2a("helper", echo_agent()).description("Helps.").announce().await.unwrap();
    let catalog = once(&toolbox, "mesh_helper__ask", true).await;
    assert_eq!(catalog.get("mesh_helper__ask").unwrap().description(), "Helps.");
    assert_eq!(
        catalog.call("mesh_helper__ask", json!({"prompt": "hi"})).await.unwrap().text(),
        "echo: hi"
    );
    assert!(first.get("mesh_helper__ask").is_err());

    helper.close().await;
    once(&toolbox, "mesh_helper__ask", false).await;
}

#[tokio::test]
async fn a_new_policy_is_followed_without_a_poll() {
    let dev = DevMesh::builder()
        .policy(granting("'system://mesh.catalog'"))
        .without_provider()
        .start()
        .await
        .unwrap();
    let (provider, mesh) = (dev.join().await.unwrap(), dev.join().await.unwrap());
    let _calc = provider.serve_mcp("calc", Calc).announce().await.unwrap();
    let toolbox = Toolbox::builder().source(mesh.clone()).poll_interval(Duration::MAX).build();
    assert_eq!(failing(&toolbox.catalog().await), ["mesh:mcp://calc"]);

    let _sums = provider.serve_mcp("sums", Calc).announce().await.unwrap();
    dev.set_policy(granting("'*'")).await;
    provider.sync().await;
    mesh.sync().await;
    once(&toolbox, "mesh_sums__add", true).await;
}

#[tokio::test]
async fn a_mesh_that_cannot_be_joined_costs_the_other_ways_nothing() {
    let (dev, platform) = (DevMesh::start().await.unwrap(), DevSwarmd::start().await.unwrap());
    let stranger = MeshSource::from(meshling_session::Mesh::builder(dev.url()).token("wrong"));
    let catalog = Toolbox::builder()
        .source(stranger)
        .source(platform.join().unwrap())
        .build()
        .catalog()
        .await;
    assert_eq!((catalog.entries().len(), failing(&catalog)), (3, vec!["mesh"]));
}

#[tokio::test]
async fn it_follows_workspace_edits_and_a_dropped_call_cancels_the_agents_task() {
    let (ended, (progress, mut reports)) = (CancellationToken::new(), mpsc::unbounded_channel());
    let signal = ended.clone();
    let endless = Agent::new(AgentCard::new("Slow", "Never ends."), async move |_: Job| {
        let _ended = signal.drop_guard();
        std::future::pending::<()>().await;
        Ok(())
    });
    let (agent, folder) =
        (Listening::on("127.0.0.1:0", endless).await.unwrap(), tempfile::tempdir().unwrap());
    let connections = Connections::open(folder.path()).await.unwrap();
    let toolbox =
        Toolbox::builder().source(connections.clone()).poll_interval(Duration::MAX).build();
    assert_eq!(toolbox.catalog().await.entries().len(), 0);

    let skill = json!({
        "apiVersion": "swarmkit/v1",
        "kind": "Skill",
        "metadata": {"id": "slow", "name": "Slow", "description": "Takes all the time there is."},
        "category": "capability",
        "implementation": {"type": "agent", "card_url": format!("{}/.well-known/agent-card.json", agent.url())},
        "provenance": {"authored_by": "human", "version": "1.0.0"},
    });
    fs::create_dir(folder.path().join("skills")).unwrap();
    fs::write(folder.path().join("skills/slow.yaml"), skill.to_string()).unwrap();
    connections.credentials().workspace().reload().await.unwrap();
    assert_eq!(connections.credentials().workspace().config().skipped(), [""; 0]);
    let catalog = once(&toolbox, "slow__ask", true).await;

    let call = catalog
        .call("slow__ask", json!({"prompt": "go"}))
        .on_progress(move |step| drop(progress.send(step)));
    tokio::select! {
        answer = call.into_future() => panic!("{answer:?}"),
        step = reports.recv() => assert_eq!(step.unwrap().message.unwrap(), "working"),
    }
    ended.cancelled().await;
}
