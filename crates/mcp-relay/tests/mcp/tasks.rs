//! Calls that go on at their server.

use meshling_mcp_relay::{Error, Handlers, Root, TaskStatus};
use serde_json::{Value, json};

use crate::scripted::{CAPABILITIES, Opened, Revision, opened, text};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";

fn only_as_a_task() -> Value {
    json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}}]})
}

#[tokio::test]
async fn a_plain_call_waits_for_an_older_servers_task_and_cancels_it_when_dropped() {
    let capabilities = json!({"tools": {}, "tasks": {}});
    let (client, Opened { mut server, .. }) =
        opened(Revision::Legacy, capabilities, Handlers::default()).await;
    let started = json!({"task": {"taskId": "7", "status": "working"}});
    let script = async {
        server.reply(only_as_a_task()).await;
        assert_eq!(server.reply(started.clone()).await["params"]["task"], json!({}));
        assert_eq!(server.reply(text("done")).await["method"], "tasks/result");
    };
    assert_eq!(tokio::join!(client.call("t", ()).into_future(), script).0.unwrap().text(), "done");

    tokio::select! {
        answer = client.call("t", ()).into_future() => panic!("{answer:?}"),
        _ = async { server.reply(started).await; server.hear().await } => {}
    }
    let mut cancel = server.hear().await;
    while cancel["method"] != "tasks/cancel" {
        cancel = server.hear().await;
    }
    assert_eq!(cancel["params"], json!({"taskId": "7"}));
}

#[tokio::test(start_paused = true)]
async fn a_modern_servers_task_is_polled_and_each_question_is_answered_once() {
    let handlers = Handlers::builder().roots([Root::new("file:///a")]).build();
    let (client, Opened { mut server, .. }) = opened(Revision::Modern, json!({}), handlers).await;
    let script = async {
        let id = server.hear().await["id"].take();
        let data = json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}});
        server
            .say(json!({"id": id, "error": {"code": -32021, "message": "tasks", "data": data}}))
            .await;
        let again =
            server.reply(json!({"resultType": "task", "taskId": "7", "status": "working"})).await;
        assert!(again["params"]["_meta"][CAPABILITIES]["extensions"][EXTENSION].is_object());
        let asking =
            json!({"status": "input_required", "inputRequests": {"q": {"method": "roots/list"}}});
        server.reply(asking.clone()).await;
        let update = server.reply(json!({})).await;
        assert_eq!(update["params"]["inputResponses"]["q"]["roots"][0]["uri"], "file:///a");
        server.reply(asking).await;
        assert_eq!(
            server.reply(json!({"status": "completed", "result": text("done")})).await["method"],
            "tasks/get"
        );
    };
    assert_eq!(tokio::join!(client.call("t", ()).into_future(), script).0.unwrap().text(), "done");
}

#[tokio::test]
async fn a_started_task_is_followed_by_hand_and_a_plain_answer_is_one_that_is_complete() {
    let (client, Opened { mut server, .. }) =
        opened(Revision::Modern, json!({}), Handlers::default()).await;
    let started = json!({"resultType": "task", "taskId": "7", "status": "working"});
    let task = tokio::join!(client.call("t", ()).start(), server.reply(started.clone())).0.unwrap();
    assert_eq!(task.id(), Some("7"));
    assert_eq!(tokio::join!(task.status(), server.reply(started)).0.unwrap(), TaskStatus::Working);
    assert_eq!(tokio::join!(task.cancel(), server.reply(json!({}))).1["method"], "tasks/cancel");
    let failed = json!({"status": "failed", "error": {"code": -32602, "message": "bad"}});
    let error = tokio::join!(task.result(), server.reply(failed)).0.unwrap_err();
    assert!(matches!(error, Error::Interrupted(_)) && error.to_string().contains("bad"), "{error}");

    let task = tokio::join!(client.call("t", ()).start(), server.reply(text("now"))).0.unwrap();
    assert_eq!((task.id(), &*task.result().await.unwrap().text()), (None, "now"));
}

#[tokio::test]
async fn an_older_servers_plain_tool_is_never_asked_for_a_task() {
    let capabilities = json!({"tools": {}, "tasks": {}});
    let (client, Opened { mut server, .. }) =
        opened(Revision::Legacy, capabilities, Handlers::default()).await;
    let script = async {
        server.reply(json!({"tools": [{"name": "t"}]})).await;
        server.reply(text("now")).await
    };
    let (task, call) = tokio::join!(client.call("t", ()).start(), script);
    assert_eq!((task.unwrap().id(), call["params"].get("task")), (None, None));
}
