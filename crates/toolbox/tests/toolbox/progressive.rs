use meshling_dev::{Calc, DevMesh};
use meshling_toolbox::{MeshSource, Toolbox};
use serde_json::{Value, json};

use crate::{names, ways::granting};

#[tokio::test]
async fn six_tools_search_the_mesh_and_call_what_they_find() {
    let policy = granting("'system://mesh.catalog', 'mcp://calc'");
    let dev = DevMesh::builder().policy(policy).without_provider().start().await.unwrap();
    let (provider, mesh) = (dev.join().await.unwrap(), dev.join().await.unwrap());
    let _calc = provider.serve_mcp("calc", Calc).description("Sums.").announce().await.unwrap();
    let _refusing = provider.serve_mcp("secret", Calc).announce().await.unwrap();
    let _own = mesh.serve_mcp("own", Calc).announce().await.unwrap();
    let (peer, own) = (provider.peer_id().to_string(), mesh.peer_id().to_string());

    let catalog =
        Toolbox::builder().source(MeshSource::from(mesh).progressive()).build().catalog().await;
    let six = "call_remote_tool describe_remote_tool discover_remote_services find_remote_tools get_mesh_info list_local_services";
    assert_eq!(names(&catalog).join(" "), six);
    let call = async |tool, arguments| catalog.call(tool, arguments).await.unwrap();
    let json = async |tool, arguments| call(tool, arguments).await.text().parse::<Value>().unwrap();

    let routers = [dev.routers()[0].to_string()];
    assert_eq!(
        json("get_mesh_info", json!({})).await,
        json!({"peer_id": own, "attached_routers": routers})
    );
    assert_eq!(
        json("list_local_services", json!({"type": "MCP"})).await,
        json!([{"type": 1, "name": "own"}])
    );
    assert_eq!(
        json("discover_remote_services", json!({"type": "mcp", "limit": 1})).await,
        json!([{"peer_id": peer, "srv_name": "calc", "srv_description": "Sums."}])
    );
    let found =
        json("find_remote_tools", json!({"tool_name": "add", "peer_id": "", "intent": "sum"}))
            .await;
    let [row] = &found.as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!((&row["peer_id"], &row["tool_name"]), (&json!(peer), &json!("mcp://calc/add")));
    assert_eq!(
        json("describe_remote_tool", row.clone()).await["input_schema"]["required"],
        json!(["a", "b"])
    );

    let mut add =
        json!({"peer_id": peer, "tool_name": "mcp://calc/add", "arguments": {"a": 2, "b": 3}});
    assert_eq!(
        call("call_remote_tool", add.clone()).await.parse::<Value>().unwrap(),
        json!({"sum": 5})
    );
    add["required_labels"] = "region=eu".into();
    assert!(
        call("call_remote_tool", add.clone()).await.text().contains("lacks the required labels")
    );
    add["peer_id"] = format!("/ip4/127.0.0.1/tcp/1/p2p/{peer}").into();
    assert!(call("call_remote_tool", add.clone()).await.text().contains("must be a peer ID"));
    add["peer_id"] = own.into();
    assert!(call("call_remote_tool", add).await.text().contains("itself"));
}
