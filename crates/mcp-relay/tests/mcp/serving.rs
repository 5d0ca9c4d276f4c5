//! The server that passes JSON on unchanged.

use std::sync::Arc;

use futures::future::BoxFuture;
use meshling_carrier::Body;
use meshling_mcp_relay::{
    Client, Handlers, Json, Object, Progress, Session,
    server::{HttpServer, Request, RpcError, Server, Service},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::framed::Script;

/// A call's arguments are its result. With none, it reports progress and never ends.
struct Echo {
    dropped: Arc<Semaphore>,
}

struct OnDrop(Arc<Semaphore>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}

impl Service for Echo {
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(async move {
            if let Some(arguments) = request.params().object("arguments") {
                return Ok(arguments);
            }
            let _counted = OnDrop(self.dropped.clone());
            request
                .invoke(|call| {
                    call.report(Progress::new(1));
                    std::future::pending()
                })
                .await
        })
    }

    fn for_client(&self, _: Handlers) -> Arc<dyn Service> {
        Arc::new(Self { dropped: self.dropped.clone() })
    }
}

fn echo() -> (Server, Arc<Semaphore>) {
    let dropped = Arc::new(Semaphore::new(0));
    (Server::new(Echo { dropped: dropped.clone() }).with_message_limit(1000), dropped)
}

async fn post(
    server: &HttpServer,
    headers: &[(&str, &str)],
    mut message: Value,
) -> http::Response<Body> {
    message["jsonrpc"] = "2.0".into();
    let request = headers
        .iter()
        .fold(http::Request::post("/"), |request, (name, value)| request.header(*name, *value));
    server.answer(request.body(message.to_string().into()).unwrap()).await
}

#[tokio::test]
async fn a_result_is_changed_only_as_far_as_an_older_client_needs() {
    let (transport, mut client) = Script::pair();
    tokio::spawn(async { echo().0.serve(transport).await });
    for (given, taken) in [
        (
            json!({"content": [{"type": "text", "text": "", "annotations": {"priority": null}, "_meta": null, "x": null}], "_meta": []}),
            json!({"content": [{"type": "text", "text": "", "annotations": {}, "x": null}]}),
        ),
        (
            json!({"content": [{"type": "new"}], "x": null}),
            json!({"content": [{"type": "new"}], "x": null}),
        ),
        (
            json!({"resultType": "complete", "isError": null, "structuredContent": null}),
            json!({"content": []}),
        ),
        (json!({"structuredContent": [1]}), json!({"content": [{"type": "text", "text": "[1]"}]})),
    ] {
        assert_eq!(client.ask("tools/call", json!({"arguments": given})).await["result"], taken);
    }
}

#[tokio::test]
async fn a_modern_client_is_served_with_no_session() {
    let server = echo().0.into_http();
    let service = tower::service_fn(move |request| {
        let server = server.clone();
        async move { Ok::<_, std::convert::Infallible>(server.answer(request).await) }
    });
    let client = Client::new(Session::with_url(service, "/".parse().unwrap(), None).await.unwrap());
    let arguments: Json = r#"{"structuredContent":1e400}"#.parse().unwrap();
    let result = client.call("café", arguments).await.unwrap().json().to_string();
    assert!(
        result.starts_with(r#"{"structuredContent":1e400,"content":[],"resultType":"complete""#),
        "{result}"
    );
}

#[tokio::test]
async fn a_client_that_hangs_up_or_cancels_or_leaves_stops_its_call() {
    let (server, dropped) = echo();
    let server = server.into_http();
    let opened = post(&server, &[], json!({"id": 0, "method": "initialize"})).await;
    let session = [("mcp-session-id", opened.headers()["mcp-session-id"].to_str().unwrap())];
    let call = json!({"id": 1, "method": "tools/call", "params": {"_meta": {"progressToken": 1}}});
    let was_stopped = async || dropped.acquire().await.unwrap().forget();

    drop(post(&server, &session, call.clone()).await);
    was_stopped().await;

    let _stream = post(&server, &session, call.clone()).await;
    post(
        &server,
        &session,
        json!({"method": "notifications/cancelled", "params": {"requestId": 1}}),
    )
    .await;
    was_stopped().await;

    let _stream = post(&server, &session, call.clone()).await;
    let leaving = http::Request::delete("/").header(session[0].0, session[0].1);
    server.answer(leaving.body(Body::default()).unwrap()).await;
    was_stopped().await;
    assert_eq!(post(&server, &session, call).await.status(), 404);
}

#[tokio::test]
async fn a_bad_request_gets_the_status_and_the_code_that_name_its_fault() {
    let server = echo().0.into_http();
    let modern = |version: &str, method: &str| {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}});
        json!({"id": 1, "method": method, "params": {"_meta": meta}})
    };
    let headers = [("mcp-protocol-version", "2026-07-28"), ("mcp-method", "ping")];
    for (headers, message, status, code) in [
        (&[][..], json!({"id": 1, "method": "ping"}), 400, -32600),
        (&[], json!({"id": 1, "method": "x".repeat(1000)}), 413, -32600),
        (&headers, modern("2026-07-28", "ping"), 404, -32601),
        (&headers, modern("2026-07-28", "tools/list"), 400, -32020),
        (&headers, modern("2099-01-01", "ping"), 400, -32020),
        (&[("mcp-protocol-version", "2099-01-01")], modern("2099-01-01", "ping"), 400, -32022),
    ] {
        let response = post(&server, headers, message).await;
        assert_eq!(response.status(), status);
        let body: Value =
            serde_json::from_slice(&response.into_body().bytes(1000).await.unwrap()).unwrap();
        assert_eq!(body["error"]["code"], code);
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_budget_in_bytes_a_request_is_refused_until_another_has_ended() {
    let (transport, mut client) = Script::pair();
    tokio::spawn(async { echo().0.serve(transport.with_message_limit(1000)).await });
    for id in 10..18 {
        client
            .say(json!({"id": id, "method": "endless", "params": {"pad": "x".repeat(990)}}))
            .await;
    }
    let refusal = client.ask("ping", json!({})).await;
    assert!(refusal["error"]["message"].as_str().unwrap().contains("8000 bytes"), "{refusal}");
    client.say(json!({"method": "notifications/cancelled", "params": {"requestId": 10}})).await;
    assert_eq!(client.ask("ping", json!({})).await["result"], json!({}));
}
