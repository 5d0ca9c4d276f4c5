//! The HTTP transport, on real sockets.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Json, Router, response::IntoResponse, routing::post, serve::ListenerExt};
use futures::{StreamExt, stream};
use meshling_carrier::{Direct, sse};
use meshling_mcp_relay::{Client, HttpTransport, Session};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

/// Answers in a stream of events, which it ends only if it `ends`.
async fn server(ends: bool, accepted: impl FnMut(&mut TcpStream) + Send + 'static) -> Client {
    let answer = async move |Json(call): Json<Value>| {
        let result = match call["method"].as_str().unwrap() {
            "initialize" => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}})
            }
            "tools/call" => json!({"content": [{"type": "text", "text": "done"}]}),
            _ => return http::StatusCode::ACCEPTED.into_response(),
        };
        let token = &call["params"]["_meta"]["progressToken"];
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": token, "progress": 1}});
        let events = [progress, json!({"jsonrpc": "2.0", "id": call["id"], "result": result})];
        let rest = stream::pending().take(usize::from(!ends));
        sse::respond(stream::iter(events).map(|event| event.to_string()).chain(rest))
            .into_response()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(
        axum::serve(listener.tap_io(accepted), Router::new().route("/", post(answer)))
            .into_future(),
    );
    Client::new(
        Session::over_http(
            HttpTransport::new(Direct::default(), url),
            std::time::Duration::from_mins(1),
        )
        .await
        .unwrap(),
    )
}

#[tokio::test]
async fn a_hundred_calls_answered_by_events_share_one_connection() {
    let accepted = Arc::new(AtomicUsize::new(0));
    let count = accepted.clone();
    let client = server(true, move |stream| {
        stream.set_nodelay(true).unwrap();
        count.fetch_add(1, Ordering::Relaxed);
    })
    .await;
    for _ in 0..100 {
        assert_eq!(client.call("work", ()).await.unwrap().text(), "done");
    }
    assert_eq!(accepted.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_server_that_never_ends_its_streams_is_heard_with_its_progress() {
    let (client, reports) = (server(false, |_| {}).await, Arc::new(AtomicUsize::new(0)));
    for _ in 0..3 {
        let reports = reports.clone();
        let call = client
            .call("work", ())
            .on_progress(move |_| _ = reports.fetch_add(1, Ordering::Relaxed));
        assert_eq!(call.await.unwrap().text(), "done");
    }
    assert_eq!(reports.load(Ordering::Relaxed), 3);
}
