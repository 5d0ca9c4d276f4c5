//! MCP at `/mcp/<name>`, for members and for callers from outside.

use std::time::Duration;

use http::{Request, Response};
use meshling_a2a_http::Body;
use meshling_carrier::{CarrierError, Direct};
use meshling_dev::Calc;
use meshling_mcp_relay::{Client, Error, Functions, Invocation, Session};
use meshling_session::{Caller, HttpClient, Ingress, Mesh, Task, TaskRule};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::{bare_mesh, eager, soon, text, two_members};

async fn client(caller: &Mesh, url: &str) -> Client {
    let http = ServiceExt::<Request<Body>>::map_err(caller.http(), CarrierError::from);
    Client::new(Session::with_url(http, url.parse().unwrap(), None).await.unwrap())
}

fn only_adding(mesh: &Mesh) -> Mesh {
    let rule = TaskRule::services(["mcp://calc"]).tools(["add"]);
    mesh.attenuate(&Task::new("sums").allow(rule).lasting(Duration::from_mins(5))).unwrap()
}

async fn assert_only_adds(calc: &Client) {
    assert_eq!(calc.tools().await.unwrap().len(), 2);
    assert_eq!(calc.call("add", json!({"a": 2, "b": 3})).await.unwrap().text(), "5");
    let denied = calc.call("echo", json!({"message": "x"})).await.unwrap_err();
    assert!(matches!(denied, Error::Status { status: 403, .. }), "{denied}");
    assert!(calc.raw("resources/read", json!({"uri": "x:y"})).await.unwrap_err().is_denied());
}

async fn send(caller: &Mesh, method: &str, url: &str, session: &str, body: &str) -> Response<Body> {
    let mut request = Request::builder().method(method).uri(url);
    if !session.is_empty() {
        request = request.header("mcp-session-id", session);
    }
    caller.http().send(request.body(body.to_owned()).unwrap()).await.unwrap()
}

fn opening() -> String {
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}).to_string()
}

async fn initialize(caller: &Mesh, url: &str) -> String {
    let response = send(caller, "POST", url, "", &opening()).await;
    response.headers()["mcp-session-id"].to_str().unwrap().into()
}

fn call(params: &str) -> String {
    format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#)
}

#[tokio::test]
async fn each_tool_is_authorized_for_members_and_for_callers_from_outside() {
    let dev = bare_mesh().await;
    let (caller, provider) = two_members(&dev).await;
    let serving = provider.serve_mcp("calc", Calc).public(Ingress::edge()).await.unwrap();
    let narrowed = only_adding(&caller);
    for url in [serving.url(), serving.url() + "/mcp", "http://mesh/mcp/calc".into()] {
        assert_only_adds(&client(&narrowed, &url).await).await;
    }

    let url: http::Uri = serving.public_url().unwrap().parse().unwrap();
    let bearer = format!("Bearer {}", narrowed.token().to_bearer());
    let outside = Direct::default().map_request(move |mut request: Request<Body>| {
        request.headers_mut().insert("authorization", bearer.parse().unwrap());
        request
    });
    assert_only_adds(&Client::new(Session::with_url(outside, url.clone(), None).await.unwrap()))
        .await;
    assert!(Session::with_url(Direct::default(), url, None).await.unwrap_err().is_denied());
}

#[tokio::test]
async fn a_call_that_names_its_tool_unclearly_reaches_no_handler() {
    let dev = bare_mesh().await;
    let (caller, provider) = two_members(&dev).await;
    let url = provider.serve_mcp("calc", Calc).await.unwrap().url();
    let narrowed = only_adding(&caller);
    let session = initialize(&narrowed, &url).await;
    let echo = call(r#"{"name": "echo", "arguments": {"message": "leaked"}}"#);
    for body in [
        echo.replace(r#""name""#, r#""name": "add", "name""#),
        echo.replace(r#""name""#, r#""name": "add", "Name""#),
        echo.replace(r#""method""#, r#""method": "ping", "method""#),
        echo.replace(r#""id": 1,"#, ""),
        format!("[{echo}]"),
        format!("[{}, {echo}]", call(r#"{"name": "add"}"#)),
    ] {
        let answer = text(send(&narrowed, "POST", &url, &session, &body).await).await;
        assert!(!answer.contains("leaked"), "{body} gave {answer}");
    }
    let session = initialize(&caller, &url).await;
    assert!(text(send(&caller, "POST", &url, &session, &echo).await).await.contains("leaked"));
}

#[tokio::test]
async fn a_session_keeps_its_state_and_serves_only_the_token_that_opened_it() {
    let dev = bare_mesh().await;
    let (caller, provider) = two_members(&dev).await;
    let counter = crate::stateful::Counter::default();
    let url = provider.serve_mcp("calc", counter).await.unwrap().url();
    let (first, second) = (initialize(&caller, &url).await, initialize(&caller, &url).await);
    let add = call(r#"{"name": "add"}"#);
    for (session, expected) in [(&first, "1"), (&first, "2"), (&second, "1")] {
        let answer: Value =
            text(send(&caller, "POST", &url, session, &add).await).await.parse().unwrap();
        assert_eq!(answer["result"]["content"][0]["text"], expected);
    }
    for other in [only_adding(&caller), dev.join().await.unwrap()] {
        assert_eq!(send(&other, "POST", &url, &first, &add).await.status(), 404);
    }
    let absent = HttpClient::url(provider.peer_id(), "mcp://absent").unwrap();
    assert_eq!(send(&caller, "POST", &absent, "", &add).await.status(), 404);
}

#[tokio::test]
async fn a_handler_knows_its_caller_whose_open_stream_ends_with_its_token() {
    let dev = bare_mesh().await;
    let caller = dev.join().await.unwrap();
    let often =
        |tuning: &mut meshling_session::Tuning| tuning.upkeep_period = Duration::from_millis(100);
    let provider = eager(dev.member()).tune(often).join().await.unwrap();
    let who =
        async |(): (), call: Invocation| Ok(call.get::<Caller>().unwrap().peer_id().to_string());
    let url =
        provider.serve_mcp("calc", Functions::new().tool("who", "", who)).await.unwrap().url();
    let named = client(&caller, &url).await.call("who", ()).await.unwrap();
    assert_eq!(named.text(), caller.peer_id().to_string());

    let narrowed = only_adding(&caller);
    let stream = send(&narrowed, "GET", &url, &initialize(&narrowed, &url).await, "").await;
    assert_eq!(stream.status(), 200);
    dev.advance(Duration::from_mins(6));
    soon(stream.into_body().bytes(usize::MAX)).await.unwrap_err();
}

#[tokio::test]
async fn a_denied_tool_does_not_move_a_session_to_another_provider() {
    let dev = bare_mesh().await;
    let (first, second) = two_members(&dev).await;
    for provider in [&first, &second] {
        provider.serve_mcp("calc", Calc).announce().await.unwrap();
    }
    let http = only_adding(&dev.join().await.unwrap()).http();
    let post = async |session: Option<&http::HeaderValue>, body: String| {
        let mut request = Request::post("http://mesh/mcp/calc").body(body).unwrap();
        request.headers_mut().extend(
            session.map(|id| ("mcp-session-id".parse::<http::HeaderName>().unwrap(), id.clone())),
        );
        http.send(request).await.unwrap()
    };
    let opened = post(None, opening()).await;
    let session = opened.headers().get("mcp-session-id");
    assert_eq!(post(session, call(r#"{"name": "echo"}"#)).await.status(), 403);
    assert_eq!(post(session, call(r#"{"name": "add"}"#)).await.status(), 200);
}

#[tokio::test]
async fn sessions_count_toward_their_callers_limit_whatever_their_tokens() {
    let dev = bare_mesh().await;
    let few = |tuning: &mut meshling_session::Tuning| tuning.limits.concurrent_requests = 4;
    let provider = dev.member().tune(few).join().await.unwrap();
    let url = provider.serve_mcp("calc", Calc).await.unwrap().url();
    let caller = dev.join().await.unwrap();
    let mut answers = Vec::new();
    for _ in 0..5 {
        answers.push(text(send(&only_adding(&caller), "POST", &url, "", &opening()).await).await);
    }
    assert!(answers[0].contains("serverInfo") && answers[4].contains("limit of 4"), "{answers:#?}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_client_is_told_once_that_the_server_behind_its_session_has_ended() {
    // It answers `initialize`, and ends at its first call.
    const SERVER: &str = r#"read -r _; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-06-18","capabilities":{}}}'; read -r _; read -r _"#;
    let dev = bare_mesh().await;
    let (caller, provider) = two_members(&dev).await;
    let command = || {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", SERVER]);
        command
    };
    let upstream = meshling_mcp_relay::Upstream::command(command);
    let url = provider.forward_mcp("calc", upstream).await.unwrap().url();
    let session = initialize(&caller, &url).await;
    for expected in ["outcome unknown", "session was replaced", "outcome unknown"] {
        let answer =
            text(send(&caller, "POST", &url, &session, &call(r#"{"name": "add"}"#)).await).await;
        assert!(answer.contains(expected), "{answer}");
    }
}
