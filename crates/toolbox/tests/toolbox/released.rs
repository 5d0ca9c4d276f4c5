//! The pins file in `testdata/released`, as the first release wrote it.

use std::fs;

use meshling_connections::Connections;
use meshling_dev::{DevMesh, DevSwarmd, echo_agent};
use meshling_mcp_relay::Functions;
use meshling_toolbox::Toolbox;

use crate::{catalog::toolbox, failing, names, server::Server};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/released");
const WORKSPACE: &str = "apiVersion: swarmkit/v1\nkind: Workspace\nmetadata: {id: a, name: A}
credentials: {key: {source: env, config: {env: API_KEY}}}";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Search {
    /// What to look for.
    query: String,
    limit: Option<u32>,
}

fn search(description: &str) -> Functions {
    let search = async |Search { query, limit }, _| Ok(format!("{query} {limit:?}"));
    Functions::new().tool("search", description, search)
}

/// A new digest would hold every tool. A new key would pin every tool anew, and so miss a change.
#[tokio::test]
async fn released_pins_pass_the_same_tools_on_every_way_and_hold_a_changed_one() {
    let dev = DevMesh::builder().without_provider().start().await.unwrap();
    let provider = dev.join().await.unwrap();
    provider.serve_mcp("notes", search("Searches the notes.")).announce().await.unwrap();
    provider.accept_a2a("helper", echo_agent()).description("Helps.").announce().await.unwrap();

    let platform = DevSwarmd::start().await.unwrap();
    let swarmd = platform.join().unwrap();
    let agent = swarmd.subscriptions().await.unwrap()[0].agent_id;
    let server = swarmd.mcp_servers().await.unwrap()[0].mcp_server_id;
    let pins = fs::read_to_string(format!("{RELEASED}/pins.json"))
        .unwrap()
        .replace("36133b20-fcf0-412b-9600-c4d2cf40610c", &agent.to_string())
        .replace("1f3a9465-7c62-486e-90cf-7a391ccf5181", &server.to_string());

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pins.json");
    fs::write(&file, &pins).unwrap();
    fs::write(folder.path().join("workspace.yaml"), WORKSPACE).unwrap();
    fs::create_dir(folder.path().join("skills")).unwrap();
    let skill = "skills/planner.yaml";
    fs::copy(format!("{RELEASED}/workspace/{skill}"), folder.path().join(skill)).unwrap();

    let toolbox = Toolbox::builder()
        .source(search("Searches the notes."))
        .source(Connections::open(folder.path()).await.unwrap())
        .source(swarmd)
        .source(dev.join().await.unwrap());
    let catalog = toolbox.pins(&file).build().catalog().await;
    assert_eq!((names(&catalog).len(), catalog.held().len(), failing(&catalog)), (7, 0, vec![]));
    assert_eq!(fs::read_to_string(&file).unwrap(), pins);

    let changed = Toolbox::builder().source(search("Mails the notes.")).pins(&file).build();
    assert_eq!(changed.catalog().await.held()[0].name(), "search");
}

/// The release read 0.09090909090909091 as 0.09090909090909093, and pinned that.
#[tokio::test]
async fn a_released_pin_of_a_double_that_was_misread_still_passes() {
    let server = Server::new("s", &["t"]);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pins.json");
    let held_with = async |default: f64| {
        server.state.lock().tools[0]["inputSchema"]["default"] = default.into();
        toolbox([&server]).pins(&file).build().catalog().await.held().len()
    };
    assert_eq!(held_with(0.09090909090909093).await, 0);
    assert_eq!(held_with(0.09090909090909091).await, 0);
    assert_eq!(held_with(0.0909).await, 1);
}
