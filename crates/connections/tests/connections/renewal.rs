//! A token that is refused before it was due to expire.

use std::sync::Arc;

use axum::{Router, extract::Request};
use http::StatusCode;
use meshling_a2a_http::Listening;
use meshling_carrier::Outcome;
use meshling_connections::Connections;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    office::{Office, call, log_in},
    routes::skill,
};

async fn logged_in() -> (Office, Connections) {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    (office, connections)
}

fn revoke_access_tokens(office: &Office) {
    office.remote.records.lock().tokens.retain(|token, _| token.contains("refresh"));
}

#[tokio::test]
async fn an_agent_is_asked_once_more_with_a_renewed_token_and_acts_once() {
    let (office, connections) = logged_in().await;
    let implementation = json!({"type": "agent", "card_url": format!("{}/mcp/agent", office.remote.url), "credentials_ref": "shared"});
    let yaml = skill("helper", implementation);
    connections
        .credentials()
        .workspace()
        .put_skill("helper", yaml["yaml"].as_str().unwrap())
        .await
        .unwrap();
    let helper = connections.agent("helper");

    revoke_access_tokens(&office);
    assert_eq!(helper.send("hi").await.unwrap().text(), "hello, ann");
    assert_eq!((office.remote.count("SendMessage"), office.remote.refreshes()), (2, 1));

    office.remote.records.lock().refuses_every_token = true;
    assert_eq!(helper.send("hi").await.unwrap_err().outcome(), Outcome::Refused);
    assert_eq!((office.remote.count("SendMessage"), office.remote.refreshes()), (4, 2));
}

#[tokio::test]
async fn a_session_goes_on_with_a_renewed_token_which_stays_out_of_errors() {
    let (office, connections) = logged_in().await;
    call(&connections, "shared", "who").await.unwrap();
    revoke_access_tokens(&office);
    let complaint = call(&connections, "shared", "complain").await.unwrap_err().to_string();
    assert!(complaint.contains("bad token") && !complaint.contains("SECRET"), "{complaint}");

    call(&connections, "shared", "who").await.unwrap();
    assert_eq!((office.remote.count("initialize"), office.remote.refreshes()), (1, 1));
}

#[tokio::test]
async fn a_server_that_ties_a_session_to_its_token_gets_a_new_session() {
    let (office, connections) = logged_in().await;
    office.remote.records.lock().ties_sessions_to_tokens = true;
    call(&connections, "shared", "who").await.unwrap();
    revoke_access_tokens(&office);
    call(&connections, "shared", "who").await.unwrap();
    assert_eq!((office.remote.count("initialize"), office.remote.refreshes()), (2, 1));
}

#[tokio::test]
async fn a_secret_for_a_servers_new_address_never_goes_to_its_old_one() {
    let office = Office::new("").await;
    let connections = office.open(&[("NEW_KEY", "SECRET-new")]).await;
    let workspace = connections.credentials().workspace();
    let entry = |url: &str| json!({"transport": "http", "endpoint": format!("{url}/mcp"), "credentials_ref": "key"});

    // The server is moved while its old address is making up its mind to refuse.
    let shown = Arc::new(Mutex::new(Vec::new()));
    let (log, editor, moved) = (shown.clone(), connections.clone(), entry(&office.remote.url));
    let old = Router::new().fallback(async move |request: Request| {
        log.lock().push(request.headers()["authorization"].clone());
        let workspace = editor.credentials().workspace();
        workspace.put_server("moving", moved).await.unwrap();
        workspace
            .put_credential("key", json!({"source": "env", "config": {"env": "NEW_KEY"}}))
            .await
            .unwrap();
        StatusCode::UNAUTHORIZED
    });
    let old = Listening::on("127.0.0.1:0", old).await.unwrap();
    workspace.put_server("moving", entry(&old.url())).await.unwrap();
    office.remote.records.lock().tokens.insert("SECRET-new".into(), ("bob".into(), "read".into()));

    assert_eq!(call(&connections, "moving", "who").await.unwrap(), "bob in a session of bob");
    assert_eq!(*shown.lock(), ["Bearer SECRET-key"]);
}
