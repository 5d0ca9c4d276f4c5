//! A rig agent that uses a tool on a mesh and a sub-agent on Swarmd. Its model is a script.

use meshling::{Toolbox, json};
use meshling_dev::{DevMesh, DevSwarmd};
use rig_agent::{
    AgentBuilder,
    test_utils::{MockCompletionModel, MockTurn},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mesh, platform) = (DevMesh::start().await?, DevSwarmd::start().await?);
    let toolbox = Toolbox::builder().source(mesh.join().await?).source(platform.join()?).build();

    let model = MockCompletionModel::from_turns([
        MockTurn::tool_call("1", "mesh_calc__add", json!({"a": 1200, "b": 34})),
        MockTurn::tool_call("2", "echo", json!({"prompt": "tell the team"})),
        MockTurn::text("Added, and passed on."),
    ]);
    let tools = toolbox.catalog().await.rig_tools();
    let agent = AgentBuilder::new(model.clone()).dynamic_tools(tools).build();
    println!(
        "{}",
        agent.prompt("Add 1200 and 34, and tell the team.").max_turns(3).await?.output()
    );

    let heard = format!("{:?}", model.requests().last());
    assert!(heard.contains("1234") && heard.contains("echo: tell the team"), "{heard}");
    Ok(())
}

#[test]
fn the_model_hears_both_results() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
