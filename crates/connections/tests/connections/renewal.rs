//! An agent's credential: where it goes, and what happens when it is refused.

use std::sync::Arc;

use axum::{Json, Router, extract::Request, routing::get};
use http::StatusCode;
use meshling_a2a_http::{CARD_PATH, Listening};
use meshling_carrier::Outcome;
use meshling_connections::Connections;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    office::{Office, log_in},
    routes::skill,
};

async fn declare_helper(connections: &Connections, url: &str, credential: &str) {
    let entry =
        skill("helper", json!({"type": "agent", "card_url": url, "credentials_ref": credential}));
    let workspace = connections.credentials().workspace();
    workspace.put_skill("helper", entry["yaml"].as_str().unwrap()).await.unwrap();
}

#[tokio::test]
async fn an_agent_is_asked_once_more_with_a_renewed_token_and_no_more() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    declare_helper(&connections, &format!("{}/mcp/agent", office.remote.url), "shared").await;
    let helper = connections.agent("helper");

    office.remote.records.lock().tokens.retain(|token, _| token.contains("refresh"));
    assert_eq!(helper.send("hi").await.unwrap().text(), "hello, ann");
    assert_eq!((office.remote.count("SendMessage"), office.remote.refreshes()), (2, 1));

    office.remote.records.lock().refuses_every_token = true;
    assert_eq!(helper.send("hi").await.unwrap_err().outcome(), Outcome::Refused);
    assert_eq!((office.remote.count("SendMessage"), office.remote.refreshes()), (4, 2));
}

#[tokio::test]
async fn a_fixed_key_that_was_refused_is_not_sent_again() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    declare_helper(&connections, &format!("{}/mcp/agent", office.remote.url), "key").await;

    office.remote.records.lock().refuses_every_token = true;
    let error = connections.agent("helper").send("hi").await.unwrap_err();
    assert_eq!((error.outcome(), office.remote.count("SendMessage")), (Outcome::Refused, 1));
}

#[tokio::test]
async fn a_secret_for_an_agents_new_address_never_goes_to_its_old_one() {
    let office = Office::new("").await;
    let connections = office.open(&[("NEW_KEY", "SECRET-new")]).await;
    let shown = Arc::new(Mutex::new(Vec::new()));

    // The agent is moved while its old address is about to refuse.
    let (log, editor, new_url) = (shown.clone(), connections.clone(), office.remote.url.clone());
    let refuse = async move |request: Request| {
        log.lock().push(request.headers()["authorization"].clone());
        declare_helper(&editor, &new_url, "key").await;
        let new_key = json!({"source": "env", "config": {"env": "NEW_KEY"}});
        editor.credentials().workspace().put_credential("key", new_key).await.unwrap();
        StatusCode::UNAUTHORIZED
    };
    let card = get(async || Json(json!({"name": "Old", "url": "/"})));
    let old = Router::new().route(CARD_PATH, card).fallback(refuse);
    let old = Listening::on("127.0.0.1:0", old).await.unwrap();
    declare_helper(&connections, &old.url(), "key").await;

    let error = connections.agent("helper").send("hi").await.unwrap_err();
    assert!(!error.may_have_run() && error.to_string().contains("entry changed"), "{error}");
    assert_eq!(*shown.lock(), ["Bearer SECRET-key"]);
}

#[tokio::test]
async fn a_key_goes_in_its_own_header_and_with_the_card_only_once_that_is_refused() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let guarded = Router::new().fallback(async move |request: Request| {
        assert!(!request.headers().contains_key("authorization"));
        let key = request.headers().get("x-api-key").cloned();
        assert!(key.iter().all(|key| !key.as_bytes().starts_with(b"Bearer")));
        log.lock().push(format!("{} {}", request.method(), key.is_some()));
        key.ok_or(StatusCode::UNAUTHORIZED)?;
        let answer = json!({"kind": "message", "parts": [{"text": "hi"}]});
        Ok::<_, StatusCode>(Json(json!({"url": "/", "jsonrpc": "2.0", "result": answer})))
    });
    let agent = Listening::on("127.0.0.1:0", guarded).await.unwrap();
    let implementation = json!({
        "type": "agent", "card_url": agent.url(), "credentials_ref": "key", "credentials_header": "X-API-Key",
    });
    let entry = skill("helper", implementation);
    let workspace = connections.credentials().workspace();
    workspace.put_skill("helper", entry["yaml"].as_str().unwrap()).await.unwrap();

    assert_eq!(connections.agent("helper").send("hello").await.unwrap().text(), "hi");
    assert_eq!(*seen.lock(), ["GET false", "GET true", "POST true"]);
}
