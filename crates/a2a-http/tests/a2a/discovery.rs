//! Cards that are not where, or not what, they should be.

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use meshling_a2a_http::{Body, BoxError, Client, Error};
use serde_json::json;

/// Each request's URL, and whether it had the key.
type Seen = Arc<Mutex<Vec<(String, bool)>>>;

/// A host that has a card at `place`, which names `interface`.
fn host(url: &str, place: &'static str, interface: &'static str) -> (Client, Seen) {
    let seen = Seen::default();
    let log = seen.clone();
    let carrier = tower::service_fn(move |request: Request<Body>| {
        log.lock()
            .unwrap()
            .push((request.uri().to_string(), request.headers().contains_key("x-api-key")));
        let answer =
            json!({"jsonrpc": "2.0", "result": {"kind": "message", "parts": [{"text": "hi"}]}});
        let (status, json) = match request.method().as_str() {
            "POST" => (200, answer),
            _ if request.uri() == place => (200, json!({"url": interface})),
            _ => (404, json!("no")),
        };
        std::future::ready(
            Response::builder()
                .status(status)
                .body(Body::from(json.to_string()))
                .map_err(BoxError::from),
        )
    });
    (Client::new(carrier, url), seen)
}

#[tokio::test]
async fn a_card_is_found_at_the_older_path_or_at_its_own_url_and_its_bind_address_is_replaced() {
    let usual = "https://a.test/.well-known/agent-card.json";
    let older = "https://a.test/.well-known/agent.json";
    let plain = "https://a.test/agents/x/card?api-version=1";
    for (url, place, interface, called) in [
        ("https://a.test", older, "https://a.test/rpc", "https://a.test/rpc"),
        (usual, older, "rpc", "https://a.test/rpc"),
        (plain, plain, "https://a.test/agents/x", "https://a.test/agents/x"),
        ("https://a.test", usual, "http://0.0.0.0:8080/rpc?v=1", "https://a.test/rpc?v=1"),
        ("https://a.test", usual, "http://[::]:8080/", "https://a.test/"),
        ("https://a.test", usual, "http://localhost:9999/", "https://a.test/"),
        (
            "http://localhost:1",
            "http://localhost:1/.well-known/agent.json",
            "http://127.0.0.1:2/",
            "http://127.0.0.1:2/",
        ),
    ] {
        let (client, seen) = host(url, place, interface);
        assert_eq!(client.send("go").await.unwrap().text(), "hi");
        assert_eq!(seen.lock().unwrap().last().unwrap().0, called);
    }
    let absent = host("https://a.test", "https://b.test/", "").0.send("go").await.unwrap_err();
    assert!(
        matches!(absent, Error::Card(cause) if matches!(*cause, Error::Status { status: 404, .. }))
    );
}

#[tokio::test]
async fn a_header_goes_with_the_card_and_the_calls_but_not_to_another_origin() {
    for (interface, is_sent) in [("https://a.test/rpc", true), ("https://b.test/rpc", false)] {
        let (client, seen) =
            host("https://a.test", "https://a.test/.well-known/agent-card.json", interface);
        client
            .with_header("x-api-key".parse().unwrap(), "sesame".parse().unwrap())
            .send("go")
            .await
            .unwrap();
        assert_eq!(
            seen.lock().unwrap().iter().map(|(_, had_key)| *had_key).collect::<Vec<_>>(),
            [true, is_sent]
        );
    }
}
