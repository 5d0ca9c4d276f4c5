//! A client of one revision and a server of another, with a proxy between them.

use std::time::Duration;

use futures::StreamExt;
use meshling_carrier::Body;
use meshling_mcp_relay::server::{HttpServer, Proxy, Server};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{
    framed::Script,
    scripted::{self, CAPABILITIES, Opened, Revision, asking, text},
};

const SAMPLE: &str = "sampling/createMessage";

fn proxy(revision: Revision) -> (Server, UnboundedReceiver<Opened>) {
    let (client, sessions) = scripted::server(revision, json!({"tools": {}}));
    (Server::new(Proxy::new(client)), sessions)
}

fn connect(server: Server) -> Script {
    let (transport, harness) = Script::pair();
    tokio::spawn(async move { server.serve(transport).await });
    harness
}

fn modern_call(mut params: Value) -> Value {
    params["name"] = params.get("name").cloned().unwrap_or(json!("t"));
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
    params["_meta"][CAPABILITIES] = json!({"sampling": {}, "roots": {}});
    json!({"id": 1, "method": "tools/call", "params": params})
}

fn opening(capabilities: Value) -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": capabilities})
}

/// A modern harness whose call an older server has answered with a question. Also gives the call as
/// the server has it, and the harness's `requestState`.
async fn parked() -> (Script, Script, Value, Value) {
    let (server, mut sessions) = proxy(Revision::Legacy);
    let mut harness = connect(server);
    harness.say(modern_call(json!({"_meta": {"progressToken": "first"}}))).await;
    let mut server = sessions.recv().await.unwrap().server;
    let call = server.hear().await;
    server.say(json!({"id": "q", "method": SAMPLE, "params": {"maxTokens": 1}})).await;
    let mut round = harness.hear().await["result"].take();
    assert_eq!(
        round["inputRequests"],
        json!({"question-1": {"method": SAMPLE, "params": {"maxTokens": 1}}})
    );
    (harness, server, call, round["requestState"].take())
}

#[tokio::test]
async fn a_parked_call_is_taken_up_once_and_only_by_its_own_request() {
    let (mut harness, mut server, call, state) = parked().await;
    let answers = json!({"question-1": {"model": "m"}});
    harness
        .say(modern_call(
            json!({"name": "other", "requestState": state, "inputResponses": answers}),
        ))
        .await;
    assert_eq!(harness.hear().await["error"]["code"], -32602);
    harness.say(modern_call(json!({"requestState": state}))).await;
    let state = harness.hear().await["result"]["requestState"].take();

    let again = modern_call(
        json!({"requestState": state, "inputResponses": answers, "_meta": {"progressToken": "last"}}),
    );
    let progress =
        json!({"progressToken": call["params"]["_meta"]["progressToken"], "progress": 1});
    server.say(json!({"method": "notifications/progress", "params": progress})).await;
    server.ask("ping", json!({})).await;
    harness.say(again.clone()).await;
    assert_eq!(server.hear().await, json!({"jsonrpc": "2.0", "id": "q", "result": {"model": "m"}}));
    server.say(json!({"id": call["id"], "result": text("done")})).await;
    assert_eq!(harness.hear().await["params"]["progressToken"], "last");
    assert_eq!(harness.hear().await["result"]["content"], text("done")["content"]);
    harness.say(again).await;
    assert!(harness.hear().await["error"]["message"].as_str().unwrap().contains("may have run"));
}

#[tokio::test(start_paused = true)]
async fn a_parked_call_is_cancelled_when_its_harness_never_answers() {
    let (_harness, mut server, call, _) = parked().await;
    let since = tokio::time::Instant::now();
    while server.hear().await["params"]["requestId"] != call["id"] {}
    assert_eq!(since.elapsed().as_secs(), 600);
}

#[tokio::test]
async fn a_servers_session_ends_with_its_harness_even_while_a_call_is_parked() {
    let (harness, server, ..) = parked().await;
    drop(harness);
    server.0.count().await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_gave_up_on_the_roots_is_made_to_ask_again_before_the_next_call() {
    let (server, mut sessions) = proxy(Revision::Legacy);
    let mut harness = connect(server);
    let mut discover = modern_call(json!({}));
    discover["method"] = json!("server/discover");
    harness.say(discover).await;
    let mut server = sessions.recv().await.unwrap().server;
    assert_eq!(harness.hear().await["result"]["instructions"], "Be kind.");
    server.say(json!({"id": "r", "method": "roots/list"})).await;
    tokio::time::sleep(Duration::from_mins(1)).await;
    server.say(json!({"method": "notifications/cancelled", "params": {"requestId": "r"}})).await;
    tokio::time::sleep(Duration::from_mins(1)).await;

    harness.say(modern_call(json!({}))).await;
    assert_eq!(server.hear().await["method"], "notifications/roots/list_changed");
    server.say(json!({"id": "s", "method": "roots/list"})).await;
    assert_eq!(
        harness.hear().await["result"]["inputRequests"]["question-1"]["method"],
        "roots/list"
    );
}

#[tokio::test]
async fn a_modern_servers_round_reaches_an_older_harness_as_a_request() {
    let (server, mut sessions) = proxy(Revision::Modern);
    let mut harness = connect(server);
    harness.ask("initialize", opening(json!({"elicitation": {"url": {}}}))).await;
    let mut server = sessions.recv().await.unwrap().server;
    harness.say(json!({"id": 2, "method": "tools/call", "params": {"name": "t"}})).await;
    let call = server
        .reply(asking("elicitation/create", &json!({"mode": "url", "url": "https://a.test"})))
        .await;
    assert_eq!(call["params"]["_meta"][CAPABILITIES], json!({"elicitation": {"url": {}}}));
    assert!(
        harness.reply(json!({"action": "accept"})).await["params"]["elicitationId"].is_string()
    );
    assert_eq!(
        server.reply(text("done")).await["params"]["inputResponses"],
        json!({"q": {"action": "accept"}})
    );
    assert_eq!(harness.hear().await["result"], text("done"));
}

#[tokio::test]
async fn a_state_that_looks_like_our_own_gets_back_to_its_server() {
    let (server, mut sessions) = proxy(Revision::Modern);
    let mut harness = connect(server);
    harness.say(modern_call(json!({}))).await;
    let mut server = sessions.recv().await.unwrap().server;
    server.reply(json!({"resultType": "input_required", "requestState": "meshling:1"})).await;
    let state = harness.hear().await["result"]["requestState"].take();
    harness.say(modern_call(json!({"requestState": state}))).await;
    assert_eq!(server.hear().await["params"]["requestState"], "meshling:1");
}

#[tokio::test]
async fn without_sampling_a_server_is_not_offered_it_and_does_not_get_it() {
    let (server, mut sessions) = proxy(Revision::Legacy);
    let mut harness = connect(server.with_sampling(false));
    harness.ask("initialize", opening(json!({"sampling": {}, "roots": {}}))).await;
    let Opened { mut server, capabilities } = sessions.recv().await.unwrap();
    assert_eq!(capabilities, json!({"roots": {}}));
    assert_eq!(server.ask(SAMPLE, json!({})).await["error"]["code"], -32601);

    let (server, mut sessions) = proxy(Revision::Modern);
    let mut harness = connect(server.with_sampling(false));
    harness.say(modern_call(json!({}))).await;
    let call = sessions.recv().await.unwrap().server.reply(asking(SAMPLE, &json!({}))).await;
    assert_eq!(call["params"]["_meta"][CAPABILITIES], json!({"roots": {}}));
    assert!(harness.hear().await["error"]["message"].as_str().unwrap().contains("turned off"));
}

#[tokio::test]
async fn a_server_sees_only_the_tasks_that_a_harness_has_made_of_its_own_questions() {
    let (server, mut sessions) = proxy(Revision::Legacy);
    let mut harness = connect(server);
    harness.ask("initialize", opening(json!({"sampling": {}, "tasks": {}}))).await;
    harness.say(json!({"method": "notifications/initialized"})).await;
    let mut server = sessions.recv().await.unwrap().server;
    let [own, anothers] = ["own", "another's"].map(|id| json!({"taskId": id}));
    tokio::join!(server.ask(SAMPLE, json!({"task": {}})), harness.reply(json!({"task": own})));
    let (listed, _) = tokio::join!(
        server.ask("tasks/list", json!({})),
        harness.reply(json!({"tasks": [anothers, own]}))
    );
    assert_eq!(listed["result"]["tasks"], json!([own]));
    assert_eq!(server.ask("tasks/result", anothers).await["error"]["code"], -32602);
    assert_eq!(
        tokio::join!(server.ask("tasks/result", own), harness.reply(json!({"model": "m"}))).0["result"]
            ["model"],
        "m"
    );
}

#[tokio::test]
async fn a_modern_harness_that_comes_to_declare_more_gets_new_sessions() {
    let (server, mut sessions) = proxy(Revision::Legacy);
    let mut harness = connect(server);
    for capabilities in [json!({}), json!({"sampling": {}})] {
        let mut call = modern_call(json!({}));
        call["params"]["_meta"][CAPABILITIES] = capabilities.clone();
        harness.say(call).await;
        assert_eq!(sessions.recv().await.unwrap().capabilities, capabilities);
    }
}

/// Opens a session over HTTP, and returns its ID and the answer.
async fn open(server: &HttpServer, capabilities: Value) -> (Option<http::HeaderValue>, Value) {
    let message =
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": opening(capabilities)});
    let (head, body) = server
        .answer(http::Request::post("/").body(message.to_string().into()).unwrap())
        .await
        .into_parts();
    (
        head.headers.get("mcp-session-id").cloned(),
        serde_json::from_slice(&body.bytes(1 << 20).await.unwrap()).unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn only_harnesses_that_can_be_asked_get_sessions_and_only_so_many_for_so_long() {
    let (server, mut sessions) = proxy(Revision::Legacy);
    let server = server.into_http();
    for _ in 0..3 {
        open(&server, json!({})).await;
    }
    assert_eq!(sessions.len(), 1);
    let _shared = sessions.recv().await;

    let mut streams = Vec::new();
    for _ in 0..32 {
        let id = open(&server, json!({"roots": {}})).await.0.unwrap();
        streams.push(
            server
                .answer(
                    http::Request::get("/")
                        .header("mcp-session-id", id)
                        .body(Body::default())
                        .unwrap(),
                )
                .await,
        );
    }
    let (id, refusal) = open(&server, json!({"roots": {}})).await;
    assert_eq!((id, &refusal["error"]["code"]), (None, &json!(1429)));

    drop(streams.drain(..2));
    assert!(open(&server, json!({"roots": {}})).await.1["result"].is_object());
    let since = tokio::time::Instant::now();
    for minutes in [0..1, 14..17] {
        sessions.recv().await.unwrap().server.0.count().await;
        assert!(minutes.contains(&(since.elapsed().as_secs() / 60)), "{:?}", since.elapsed());
    }
    assert_eq!(
        sessions.recv().await.unwrap().server.ask("ping", json!({})).await["result"],
        json!({})
    );
}
