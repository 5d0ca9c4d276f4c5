//! Following resources and lists.

use futures::StreamExt;
use meshling_mcp_relay::{Handlers, List};
use serde_json::{Value, json};

use crate::{
    framed::Script,
    scripted::{Opened, Revision, opened, server},
};

fn update(uri: &str) -> Value {
    json!({"method": "notifications/resources/updated", "params": {"uri": uri}})
}

/// Accepts all that a modern client listens for, and returns its request.
async fn acknowledge(server: &mut Script) -> Value {
    let listen = server.hear().await;
    let meta = json!({"io.modelcontextprotocol/subscriptionId": listen["id"]});
    let params = json!({"_meta": meta, "notifications": listen["params"]["notifications"]});
    server
        .say(json!({"method": "notifications/subscriptions/acknowledged", "params": params}))
        .await;
    listen
}

#[tokio::test]
async fn callers_share_a_subscription_and_hear_only_of_their_own_resource() {
    let (client, Opened { mut server, .. }) =
        opened(Revision::Legacy, json!({}), Handlers::default()).await;
    let mut one = tokio::join!(client.subscribe("a://1"), server.reply(json!({}))).0.unwrap();
    let mut twin = client.subscribe("a://1").await.unwrap();
    for uri in ["a://10", "a://1/part", "a://1"] {
        server.say(update(uri)).await;
    }
    assert_eq!([one.next().await.unwrap(), one.next().await.unwrap()], ["a://1/part", "a://1"]);
    drop(one);
    assert_eq!(server.ask("ping", json!({})).await["result"], json!({}));
    assert_eq!(twin.next().await.unwrap(), "a://1/part");
    drop(twin);
    assert_eq!(server.hear().await["method"], "resources/unsubscribe");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_outlasts_a_restart_of_its_server() {
    let (client, mut sessions) = server(Revision::Legacy, json!({}));
    let mut accept = async || {
        let mut server = sessions.recv().await.unwrap().server;
        assert_eq!(server.reply(json!({})).await["params"], json!({"uri": "a://1"}));
        server
    };
    let (updates, first) = tokio::join!(client.subscribe("a://1"), accept());
    let mut updates = updates.unwrap();
    drop(first);
    let (missed, mut second) = tokio::join!(updates.next(), accept());
    second.say(update("a://1/new")).await;
    assert_eq!([missed.unwrap(), updates.next().await.unwrap()], ["a://1", "a://1/new"]);
}

#[tokio::test(start_paused = true)]
async fn a_modern_server_is_listened_to_and_again_when_it_ends_the_subscription() {
    let capabilities = json!({"prompts": {"listChanged": true}, "tools": {}});
    let (client, Opened { mut server, .. }) =
        opened(Revision::Modern, capabilities, Handlers::default()).await;
    let (changes, listen) = tokio::join!(client.changes(List::Prompts), acknowledge(&mut server));
    let mut changes = changes.unwrap();
    assert_eq!(listen["params"]["notifications"], json!({"promptsListChanged": true}));
    server.say(json!({"method": "notifications/prompts/list_changed"})).await;
    changes.next().await.unwrap();
    server.say(json!({"id": listen["id"], "result": {}})).await;
    tokio::join!(changes.next(), acknowledge(&mut server)).0.unwrap();

    let (updates, listen) = tokio::join!(client.subscribe("a://1"), acknowledge(&mut server));
    server.say(update("a://1")).await;
    assert_eq!(updates.unwrap().next().await.unwrap(), "a://1");
    assert_eq!(server.hear().await["params"]["requestId"], listen["id"]);
}
