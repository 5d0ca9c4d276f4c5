use meshling_mcp_relay::{Error, Tool};
use serde_json::{Value, json};

use crate::framed::client;

fn page(names: &[&str], next: Value) -> Value {
    let tools = names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
    json!({"result": {"tools": tools.collect::<Value>(), "nextCursor": next}})
}

/// The tools from a server that gives these answers, and the cursors that it was sent.
async fn listed(
    answers: impl IntoIterator<Item = Value>,
) -> (Result<Vec<Tool>, Error>, Vec<Value>) {
    let (client, mut server) = client().await;
    let mut cursors = Vec::new();
    let serving = async {
        for mut answer in answers {
            let request = server.hear().await;
            cursors.push(request["params"]["cursor"].clone());
            answer["id"] = request["id"].clone();
            server.say(answer).await;
        }
        panic!("it asked for more: {}", server.hear().await)
    };
    let tools = tokio::select! {
        tools = client.tools() => tools,
        never = serving => never,
    };
    (tools, cursors)
}

fn names(tools: Result<Vec<Tool>, Error>) -> String {
    tools.unwrap().iter().map(|tool| &*tool.name).collect()
}

#[tokio::test]
async fn every_cursor_is_followed_until_one_repeats() {
    let refusal = json!({"error": {"code": -32602, "message": "bad cursor"}});
    for (answers, expected, cursors) in [
        (vec![page(&["a"], json!("2")), page(&["b"], json!(null))], "ab", json!([null, "2"])),
        (vec![page(&["a"], json!("")), page(&["b"], json!(null))], "ab", json!([null, ""])),
        (vec![page(&["a", "b"], json!("")), page(&["a", "b"], json!(""))], "ab", json!([null, ""])),
        (vec![page(&["a"], json!("")), refusal], "a", json!([null, ""])),
        (vec![page(&[], json!(7)), page(&["a"], json!(null))], "a", json!([null, 7])),
    ] {
        let (tools, sent) = listed(answers).await;
        assert_eq!((&*names(tools), json!(sent)), (expected, cursors));
    }
}

#[tokio::test]
async fn a_bad_tool_costs_only_itself() {
    let tools = json!([{"name": "a"}, {"inputSchema": {}}, 7, {"name": ""},
        {"name": "b", "description": 1, "inputSchema": null, "annotations": {"title": 1, "readOnlyHint": true}}]);
    let tools = listed([json!({"result": {"tools": tools}})]).await.0.unwrap();
    assert_eq!(
        json!(tools),
        json!([{"name": "a", "inputSchema": {"type": "object"}},
            {"name": "b", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}}])
    );
}

#[tokio::test]
async fn a_server_that_declares_no_tools_may_lack_the_method_but_a_denial_is_an_error() {
    let error = |code: i32| [json!({"error": {"code": code, "message": "no"}})];
    assert_eq!(names(listed(error(-32601)).await.0), "");
    assert!(listed(error(1001)).await.0.unwrap_err().is_denied());
    assert!(listed(error(-32603)).await.0.is_err());
}

#[tokio::test]
async fn endless_pages_stop_at_a_limit_in_bytes() {
    let name = "x".repeat(6 << 20);
    let (tools, cursors) = listed((0..).map(|number| page(&[&name], json!(number)))).await;
    assert!(tools.unwrap_err().to_string().contains("67108864 bytes") && cursors.len() == 11);
}

#[tokio::test]
async fn one_tool_is_looked_up_in_the_last_listing_until_the_server_says_that_it_has_changed() {
    let (client, mut server) = client().await;
    let tools = |hint| json!({"tools": [{"name": "a", "inputSchema": {}, "execution": hint}]});
    let hint = async || {
        client.definition("a").await.unwrap().unwrap().json().parse::<Value>().unwrap()["execution"]
            .take()
    };
    assert_eq!(tokio::join!(hint(), server.reply(tools(1))).0, 1);
    assert_eq!(hint().await, 1);

    let mut changes = client.watch_tools().await.unwrap();
    server.say(json!({"method": "notifications/tools/list_changed"})).await;
    changes.changed().await.unwrap();
    assert_eq!(tokio::join!(hint(), server.reply(tools(2))).0, 2);
}
