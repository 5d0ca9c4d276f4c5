use std::sync::{Arc, Mutex};

use axum::{Json, Router, http::HeaderMap, routing};
use meshling_a2a_http::{Agent, AgentCard, CARD_PATH, Client, Job, MAX_CARD};
use meshling_dev::DevMesh;
use meshling_session::Caller;
use serde_json::{Value, json};

use crate::support::{agent_url, bare_mesh, get, text, two_members};

#[tokio::test]
async fn an_agent_under_a_path_is_reached_directly_and_over_the_mesh_despite_its_private_address() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (root, callers) = (
        format!("http://{}/t/x/", listener.local_addr().unwrap()),
        Arc::new(Mutex::new(Vec::new())),
    );
    let card = json!({"supportedInterfaces": [{"url": format!("{root}rpc"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]});
    let seen = callers.clone();
    let answer = async move |headers: HeaderMap| {
        assert_eq!(headers["a2a-version"], "1.0");
        seen.lock()
            .unwrap()
            .push(headers.get("x-peer-id").map(|peer| peer.to_str().unwrap().to_owned()));
        Json(
            json!({"jsonrpc": "2.0", "id": 1, "result": {"message": {"role": "ROLE_AGENT", "parts": [{"text": "here"}]}}}),
        )
    };
    let app = Router::new()
        .route(&format!("/t/x{CARD_PATH}"), routing::get(Json(card)))
        .route("/t/x/rpc", routing::post(answer));
    tokio::spawn(axum::serve(listener, app).into_future());

    for url in [
        root.clone(),
        root.trim_end_matches('/').into(),
        format!("{root}.well-known/agent-card.json"),
    ] {
        assert_eq!(Client::direct(&url).unwrap().send("hi").await.unwrap().text(), "here");
    }
    let dev = bare_mesh().await;
    let (caller, front) = two_members(&dev).await;
    front.accept_a2a("agent", &root).await.unwrap();
    let agent = caller.agent(front.peer_id());
    assert_eq!(agent.send("hi").await.unwrap().text(), "here");
    assert_eq!(agent.card().await.unwrap().interfaces()[0].url, agent_url(front.peer_id(), "/rpc"));
    assert_eq!(*callers.lock().unwrap(), [None, None, None, Some(caller.peer_id().to_string())]);
}

#[tokio::test]
async fn a_card_is_fetched_at_the_root_too_and_an_unusable_one_is_a_bad_gateway() {
    let dev = bare_mesh().await;
    let (caller, agent) = two_members(&dev).await;
    let (id, served) = (agent.peer_id(), Arc::new(Mutex::new(None::<String>)));
    let card = served.clone();
    let serve_card = async move || card.lock().unwrap().clone().ok_or(http::StatusCode::NOT_FOUND);
    agent
        .accept_a2a("agent", Router::new().route(CARD_PATH, routing::get(serve_card)))
        .await
        .unwrap();
    assert_eq!(get(&caller, id, "").await.unwrap().status(), 404);

    // A card may name the agent by its mesh URL, but cannot send the caller to another peer.
    for (named, resolved) in
        [(agent_url(id, "/rpc"), "/rpc"), ("../../x".into(), ""), ("grpc://h/x".into(), "")]
    {
        *served.lock().unwrap() = Some(
            json!({"supportedInterfaces": [{"url": named, "protocolBinding": "JSONRPC"}]})
                .to_string(),
        );
        for path in ["", "/", CARD_PATH] {
            let card: Value = text(get(&caller, id, path).await.unwrap()).await.parse().unwrap();
            assert_eq!(card["supportedInterfaces"][0]["url"], agent_url(id, resolved));
        }
    }
    for unusable in ["<html>".into(), "{}".into(), " ".repeat(MAX_CARD + 1)] {
        *served.lock().unwrap() = Some(unusable);
        let response = get(&caller, id, CARD_PATH).await.unwrap();
        assert!(response.status() == 502 && text(response).await.starts_with("Bad Gateway: "));
    }
}

#[tokio::test]
async fn an_agent_on_the_mesh_knows_its_caller_and_shows_a_task_to_no_other() {
    let dev = DevMesh::builder().strict().start().await.unwrap();
    let (host, asker, other) = tokio::try_join!(dev.join(), dev.join(), dev.join()).unwrap();
    let name_caller =
        async |job: Job| Ok(job.extensions().get::<Caller>().unwrap().peer_id().to_string());
    host.accept_a2a("agent", Agent::new(AgentCard::new("Mirror", ""), name_caller)).await.unwrap();

    let reply = asker.agent(host.peer_id()).send("who am I?").await.unwrap();
    assert_eq!(reply.text(), asker.peer_id().to_string());
    let peek = other.agent(host.peer_id()).get(&reply.task().unwrap().id).await;
    assert!(peek.unwrap_err().to_string().contains("no such task"));
}
