//! HTTP servers that are nearly right, played by a function.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{Method, Request, Response, request::Parts};
use meshling_carrier::{Body, sse};
use meshling_mcp_relay::{Client, Error, Outcome, Session};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::framed::text;

/// Each request's method or HTTP method, and its URL.
type Seen = Arc<Mutex<Vec<String>>>;

fn status(code: u16, body: impl ToString) -> Response<Body> {
    Response::builder().status(code).body(body.to_string().into()).unwrap()
}

fn redirect(code: u16, location: &str) -> Response<Body> {
    Response::builder().status(code).header("location", location).body(Body::default()).unwrap()
}

/// A plain server with sessions, except where `odd` gives a response.
async fn open(
    odd: impl Fn(&Parts, &Value) -> Option<Response<Body>> + Send + Sync + 'static,
) -> (Result<Session, Error>, Seen) {
    let odd = Arc::new(odd);
    let seen = Seen::default();
    let record = seen.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let (odd, seen) = (odd.clone(), record.clone());
        async move {
            let (head, body) = request.into_parts();
            let message: Value =
                serde_json::from_slice(&body.bytes(1 << 20).await.unwrap()).unwrap_or_default();
            let method = message["method"].as_str().unwrap_or(head.method.as_str());
            seen.lock().push(format!("{method} {}", head.uri));
            let answer = |result| {
                status(200, json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
            };
            let mut response = odd(&head, &message).unwrap_or_else(|| match method {
                "initialize" => answer(json!({"protocolVersion": "2025-03-26"})),
                "tools/call" | "ping" => answer(text("hi")),
                "GET" => status(405, ""),
                _ => status(202, ""),
            });
            response.headers_mut().insert("mcp-session-id", "s".parse().unwrap());
            Ok::<_, Infallible>(response)
        }
    });
    (Session::with_url(service, "https://a.test/mcp".parse().unwrap(), None).await, seen)
}

#[tokio::test]
async fn an_older_server_is_sent_only_methods_that_it_knows() {
    let (session, seen) = open(|_, _| None).await;
    Client::new(session.unwrap()).call("t", ()).await.unwrap();
    let methods = ["initialize", "notifications/initialized", "GET", "tools/call"];
    assert_eq!(*seen.lock(), methods.map(|method| format!("{method} https://a.test/mcp")));
}

#[tokio::test]
async fn a_redirect_is_followed_within_the_origin_and_never_to_plain_http() {
    for location in ["/mcp/", "https://a.test/mcp/", "http://a.test/mcp/"] {
        let (session, seen) =
            open(move |head, _| (head.uri.path() == "/mcp").then(|| redirect(307, location))).await;
        assert_eq!(Client::new(session.unwrap()).call("t", ()).await.unwrap().text(), "hi");
        assert!(seen.lock()[1..].iter().all(|request| request.ends_with(" https://a.test/mcp/")));
    }
    for (code, location, named, outcome) in [
        (307, "https://b.test/mcp?key=SECRET", "to https://b.test/mcp;", Outcome::Refused),
        (308, "https://a.test:444/mcp", "to https://a.test:444/mcp;", Outcome::Refused),
        (303, "/done", "to /done;", Outcome::MayHaveRun),
        (307, "/mcp", "limit of 5", Outcome::Refused),
    ] {
        let (session, seen) =
            open(move |_, call| (call["method"] == "tools/call").then(|| redirect(code, location)))
                .await;
        let error = Client::new(session.unwrap()).call("t", ()).await.unwrap_err();
        assert!(error.to_string().contains(named) && error.outcome() == outcome, "{error}");
        assert!(seen.lock().iter().all(|request| request.ends_with(" https://a.test/mcp")));
    }
}

#[tokio::test]
async fn a_400_ends_the_session_only_if_a_ping_gets_one_too() {
    for (refused, stays_open) in [(&["tools/call"][..], true), (&["tools/call", "ping"], false)] {
        let odd = move |_: &Parts, call: &Value| {
            refused
                .iter()
                .any(|method| call["method"] == *method)
                .then(|| status(400, "Bad Request"))
        };
        let session = open(odd).await.0.unwrap();
        let error = Client::new(session.clone()).call("t", ()).await.unwrap_err();
        assert_eq!((session.is_open(), error.may_have_run()), (stays_open, false));
    }
}

#[tokio::test(start_paused = true)]
async fn listening_goes_on_after_an_outage() {
    let tries = Mutex::new(0);
    let odd = move |head: &Parts, _: &Value| {
        let notice = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
        let tries = &mut *tries.lock();
        *tries += usize::from(head.method == Method::GET);
        (head.method == Method::GET).then(|| match tries {
            1 => sse::respond(stream::empty()),
            2..=5 => status(503, ""),
            _ => sse::respond(stream::iter([notice.to_string()]).chain(stream::pending())),
        })
    };
    let client = Client::new(open(odd).await.0.unwrap());
    let mut changes = client.watch_tools().await.unwrap();
    tokio::time::timeout(Duration::from_mins(2), changes.changed()).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_error_from_a_tool_that_has_run_never_passes_for_a_refusal() {
    for (http_status, code) in [(200, 1503), (400, -32603)] {
        let odd = move |_: &Parts, call: &Value| {
            let error = json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": code, "message": "no"}});
            matches!(call["method"].as_str()?, "tools/call" | "ping")
                .then(|| status(http_status, error))
        };
        let (session, seen) = open(odd).await;
        assert!(Client::new(session.unwrap()).call("t", ()).await.unwrap_err().may_have_run());
        assert_eq!(
            seen.lock().iter().filter(|request| request.starts_with("tools/call")).count(),
            1
        );
    }
}

#[tokio::test]
async fn a_cut_answer_ends_the_session_only_if_a_ping_is_cut_too() {
    for (cut, stays_open) in [(&["tools/call"][..], true), (&["tools/call", "ping"], false)] {
        let odd = move |_: &Parts, call: &Value| {
            cut.iter()
                .any(|method| call["method"] == *method)
                .then(|| sse::respond(stream::empty()))
        };
        let session = open(odd).await.0.unwrap();
        let error = Client::new(session.clone()).call("t", ()).await.unwrap_err();
        assert_eq!((session.is_open(), error.may_have_run()), (stays_open, true));
    }
}
