//! One party's odd message costs that party alone.

use std::time::Duration;

use futures::StreamExt;
use meshling_mcp_relay::{Client, Error, Functions, Session, ToolResult, serve};
use serde_json::json;
use tokio::time::sleep;

use crate::framed::{Script, client, session, text};

/// The result of a call that is answered with `frame`, in which `ID` stands for its ID. Another
/// call is in flight meanwhile, and must not suffer.
async fn answered_with(frame: &[u8]) -> Result<ToolResult, Error> {
    let (client, mut server) = client().await;
    let bystander = tokio::spawn(client.call("other", ()).into_future());
    let other_id = server.hear().await["id"].take();
    let odd = tokio::spawn(client.call("odd", ()).into_future());
    let id = server.hear().await["id"].to_string();
    let at = frame.windows(2).position(|pair| pair == b"ID").unwrap();
    server.write([&frame[..at], id.as_bytes(), &frame[at + 2..]].concat()).await;
    let result = odd.await.unwrap();
    server.say(json!({"id": other_id, "result": text("fine")})).await;
    assert_eq!(bystander.await.unwrap().unwrap().text(), "fine");
    result
}

#[tokio::test]
async fn what_an_official_client_takes_is_taken() {
    for (frame, expected) in [
        (&br#"{"jsonrpc":"2.0","id":"ID","result":{}}"#[..], "{}"),
        (br#"{"jsonrpc":"2.0","id":ID.0,"error":null,"result":{"a":1}}"#, r#"{"a":1}"#),
        (
            br#"[{"jsonrpc":"2.0","method":"x"},{"jsonrpc":"2.0","id":ID,"result":{"a":1}}]"#,
            r#"{"a":1}"#,
        ),
        (
            br#"{"jsonrpc":"2.0","id":ID,"result":{"a":[NaN,-Infinity,"NaN"]}}"#,
            r#"{"a":[null,null,"NaN"]}"#,
        ),
        (
            b"\xef\xbb\xbf{\"jsonrpc\":\"2.0\",\"id\":ID,\"result\":{\"a\":\"caf\xe9\"}}",
            "{\"a\":\"caf\u{fffd}\"}",
        ),
        (
            br#"{"jsonrpc":"2.0","id":ID,"result":{"a":"\ud83d","b":1e400}}"#,
            r#"{"a":"\ud83d","b":1e400}"#,
        ),
    ] {
        assert_eq!(answered_with(frame).await.unwrap().json().as_str(), expected);
    }
}

#[tokio::test]
async fn an_answer_that_cannot_be_read_fails_its_own_call_at_once() {
    for frame in [
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"text":"cut"#,
        r#"{"result":{"id":1,"a":undefined},"jsonrpc":"2.0","id":ID}"#,
        "{\"jsonrpc\":\"2.0\",\"id\":ID,\"result\":{\"a\":\"a raw\ttab\"}}",
        r#"{"jsonrpc":"2.0","id":ID,"result":null}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":"done"}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":"done"}}"#,
    ] {
        let error = answered_with(frame.as_bytes()).await.unwrap_err();
        assert!(matches!(error, Error::BadAnswer(_)) && error.may_have_run(), "{frame}: {error}");
    }
    let error =
        answered_with(br#"{"jsonrpc":"2.0","id":ID,"error":"it broke"}"#).await.unwrap_err();
    assert_eq!(error.to_string(), "the server answered with error -32603: it broke");
}

#[tokio::test]
async fn content_that_rmcp_cannot_hold_becomes_text_in_its_type() {
    let deep = format!("{}1{}", "[".repeat(500), "]".repeat(500));
    let frame = format!(
        r#"{{"jsonrpc":"2.0","id":ID,"result":{{"content":[{{"type":"new"}}],"structuredContent":{deep}}}}}"#
    );
    let result = answered_with(frame.as_bytes()).await.unwrap();
    let typed = ToolResult::from(result.clone().into_raw());
    assert_eq!(typed.texts().collect::<Vec<_>>(), [r#"{"type":"new"}"#, &deep]);
    assert!(result.parse::<serde_json::Value>().is_err() && json!(result).is_object());
}

#[tokio::test]
async fn every_request_of_either_side_gets_an_answer() {
    let (_client, mut server) = client().await;
    let (transport, mut caller) = Script::pair();
    tokio::spawn(serve(Functions::new(), transport, ()));
    caller.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}})).await;
    for peer in [&mut server, &mut caller] {
        peer.write("not a message").await;
        for (rest, code) in [
            (r#""method":"no/such"}"#, -32601),
            (r#""method":"ping","params":[1]}"#, -32602),
            (r#""method":"ping","params":{"a":"#, -32700),
        ] {
            peer.write(format!(r#"{{"jsonrpc":"2.0","id":"q",{rest}"#)).await;
            let answer = peer.hear().await;
            assert_eq!(
                (&answer["id"], &answer["error"]["code"]),
                (&json!("q"), &json!(code)),
                "{rest}"
            );
        }
        assert_eq!(peer.ask("ping", json!({})).await["result"], json!({}));
    }
}

#[tokio::test]
async fn a_server_that_refuses_initialize_is_asked_what_it_knows() {
    let (transport, mut server) = Script::pair();
    let (session, ()) = tokio::join!(Session::over_frames(transport), async {
        let id = server.hear().await["id"].take();
        server.say(json!({"id": id, "error": {"code": -32601, "message": "no"}})).await;
        let probe = server.reply(json!({"supportedVersions": ["2026-07-28"]})).await;
        assert_eq!(probe["method"], "server/discover");
    });
    let call = Client::new(session.unwrap()).call("t", ());
    let (_, request) = tokio::join!(call.into_future(), server.reply(text("")));
    assert_eq!(request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_frozen_only_after_the_time_for_any_call_and_until_it_speaks() {
    let (session, mut server) = session().await;
    Client::new(session.clone())
        .call("slow", ())
        .timeout(Duration::from_secs(1))
        .await
        .unwrap_err();
    let [_call, _cancel, ping] = [server.hear().await, server.hear().await, server.hear().await];
    assert_eq!(ping["method"], "ping");
    for (minutes, is_open) in [(29, true), (2, false)] {
        sleep(Duration::from_mins(minutes)).await;
        assert_eq!(session.is_open(), is_open);
    }
    server.say(json!({"id": ping["id"], "result": {}})).await;
    sleep(Duration::from_secs(1)).await;
    assert!(session.is_open());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_said_to_be_unsent_never_arrives() {
    let (session, server) = session().await;
    let call = |name, size| {
        tokio::spawn(
            Client::new(session.clone()).call(name, json!({"a": "x".repeat(size)})).into_future(),
        )
    };
    let [blocking, queued] = [call("blocking", 1 << 20), call("queued", 1)];
    sleep(Duration::from_secs(1)).await;
    let ((), frames) = tokio::join!(session.close(), server.0.collect::<Vec<_>>());
    assert!(blocking.await.unwrap().unwrap_err().may_have_run());
    let has_arrived =
        frames.iter().flatten().any(|frame| String::from_utf8_lossy(frame).contains("queued"));
    assert_eq!(queued.await.unwrap().unwrap_err().may_have_run(), has_arrived);
}
