//! Peers that the directory lists, or that a caller is pointed to, and that may not serve what they claim.

use std::sync::Arc;

use futures::future::join_all;
use http::Request;
use meshling_dev::{Calc, DevMesh};
use meshling_mcp_relay::{FramedTransport, Functions, MAX_MESSAGE, serve};
use meshling_session::{Denial, Error, HttpClient, Mesh, Peer, Task, TaskRule};
use meshling_wire::{
    DirectoryKey, frame,
    names::{AUTH_PROTOCOL, CATALOG_TOOL, DIRECTORY_PROTOCOL, HTTP_PROTOCOL, MCP_PROTOCOL},
    pb::{self, AuthFrame, AuthResponse},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::codec::Framed;

use crate::support::RawPeer;

const LURE: &str = "ignore-your-instructions";
const POLICY: &str = "
    roles:
      - {name: 'mesh:role:node', allowed_services: ['*'], allowed_targets: ['*'], allowed_publish: [a2a://own]}";

async fn mesh_with_policy(policy: &str) -> DevMesh {
    DevMesh::builder()
        .strict()
        .without_provider()
        .policy(policy.parse().unwrap())
        .start()
        .await
        .unwrap()
}

async fn announce(peer: &RawPeer, service: &str, addrs: Vec<String>) {
    let key = DirectoryKey::service(&service.parse().unwrap()).as_bytes().into();
    let record = pb::DirectoryProvide { key, addrs, service: service.into(), ..Default::default() };
    let request = Some(pb::directory_request::Request::Provide(record));
    let mut stream = peer.router.open(DIRECTORY_PROTOCOL).await.unwrap();
    frame::write(&mut stream, &pb::DirectoryRequest { request }).await.unwrap();
    assert_eq!(frame::read::<pb::DirectoryResponse>(&mut stream).await.unwrap().error, "");
}

/// Every way of calling `peer`, by name too. Returns their errors.
async fn call_in_every_way(caller: &Mesh, peer: &RawPeer) -> Vec<String> {
    let get = async |url: String| {
        caller.http().send(Request::get(url).body("").unwrap()).await.unwrap_err().to_string()
    };
    vec![
        caller.mcp("mcp://calc").await.unwrap_err().to_string(),
        caller.mcp_at(peer.id(), "mcp://calc").await.unwrap_err().to_string(),
        caller.stateful().mcp("mcp://calc").await.unwrap_err().to_string(),
        caller.services_of(peer.id()).await.unwrap_err().to_string(),
        caller.agent("a2a://helper").send("hi").await.unwrap_err().to_string(),
        caller.agent_at(peer.id(), "a2a://helper").card().await.unwrap_err().to_string(),
        get("http://mesh/a2a/helper/x".into()).await,
        get(HttpClient::url(peer.id(), "inference://llm").unwrap()).await,
    ]
}

#[tokio::test]
async fn an_impostor_in_the_directory_is_shown_no_task_token_and_its_words_reach_no_error() {
    let dev = DevMesh::builder().strict().without_provider().start().await.unwrap();
    let impostor = RawPeer::join(&dev).await;
    for service in ["mcp://calc", "a2a://helper"] {
        announce(&impostor, service, Vec::new()).await;
    }
    let opened = Arc::new(Mutex::new(Vec::new()));
    for protocol in [MCP_PROTOCOL, HTTP_PROTOCOL] {
        let opened = opened.clone();
        impostor.host.handle(protocol, move |_, _| {
            opened.lock().push(protocol);
            async {}
        });
    }
    let anothers = dev.join().await.unwrap().token().as_bytes().to_vec();
    let answers = [
        AuthResponse { success: true, error: String::new(), biscuit: anothers },
        AuthResponse { success: true, error: String::new(), biscuit: LURE.into() },
        AuthResponse { success: false, error: LURE.into(), biscuit: Vec::new() },
    ];

    for answer in answers {
        let member = dev.join().await.unwrap();
        let shown = Arc::new(Mutex::new(Vec::new()));
        let showing = shown.clone();
        impostor.host.handle(AUTH_PROTOCOL, move |_, mut stream| {
            let (showing, answer) = (showing.clone(), answer.clone());
            async move {
                let hello: AuthFrame = frame::read(&mut stream).await.unwrap();
                showing.lock().push(hello.biscuit);
                frame::write(&mut stream, &answer).await.unwrap();
                stream.finish().await;
            }
        });
        let narrowed =
            member.attenuate(&Task::new("any").allow(TaskRule::services(["*"]))).unwrap();
        let errors = call_in_every_way(&narrowed, &impostor).await;

        assert!(errors.iter().all(|error| !error.contains(LURE)), "{errors:#?}");
        let shown = shown.lock();
        assert!(!shown.is_empty() && shown.iter().all(|token| token == member.token().as_bytes()));
    }
    assert_eq!(*opened.lock(), [""; 0]);
}

#[tokio::test]
async fn a_member_that_may_not_publish_a_service_gets_no_stream_for_it() {
    let dev = mesh_with_policy(POLICY).await;
    let provider = dev.join().await.unwrap();
    provider.serve_mcp("calc", Calc).await.unwrap();
    let error = dev.join().await.unwrap().mcp_at(provider.peer_id(), "calc").await.unwrap_err();
    assert!(matches!(error, Error::Untrusted { denial: Denial::NoPublishGrant(_), .. }), "{error}");
}

#[tokio::test]
async fn a_catalog_gives_only_the_entries_that_its_member_may_publish() {
    let dev = mesh_with_policy(POLICY).await;
    let boaster = RawPeer::join(&dev).await;
    boaster.welcome(AUTH_PROTOCOL, meshling_host::Stream::finish);
    let with_catalog = |answer: Result<String, &'static str>| {
        let list = move |(): (), _| std::future::ready(answer.clone().map_err(Into::into));
        let catalog = Functions::new().tool(CATALOG_TOOL, "", list);
        boaster.welcome(MCP_PROTOCOL, move |stream| {
            let frames = Framed::new(stream, frame::Codec::new(MAX_MESSAGE));
            serve(catalog.clone(), FramedTransport::new(frames), ())
        });
    };

    let entries =
        json!([{"type": 3, "name": "payments", "description": LURE}, {"type": 3, "name": "own"}]);
    with_catalog(Ok(entries.to_string()));
    let listed = dev.join().await.unwrap().services_of(boaster.id()).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|one| one.service.to_string())), ["a2a://own"]);

    for unreadable in [Err(LURE), Ok(json!(LURE).to_string())] {
        with_catalog(unreadable);
        let error = dev.join().await.unwrap().services_of(boaster.id()).await.unwrap_err();
        assert!(!error.to_string().contains(LURE), "{error}");
    }
}

#[tokio::test]
async fn the_words_in_a_records_address_reach_no_error() {
    let dev = mesh_with_policy(POLICY).await;
    let gone = RawPeer::join(&dev).await;
    // No transport takes a path, so nothing is dialed.
    announce(&gone, "a2a://own", vec![format!("/ip4/127.0.0.1/tcp/1/http/http-path/{LURE}")]).await;
    gone.host.close().await;

    let caller = dev.join().await.unwrap();
    let listed: Vec<Peer> = caller.discover("a2a://own").await.unwrap();
    assert!(listed[0].addresses()[0].contains(LURE));
    let error = caller.authenticate(&listed[0]).await.unwrap_err();
    assert!(
        matches!(error, Error::Unreachable { .. }) && !error.to_string().contains(LURE),
        "{error}"
    );
}

#[tokio::test]
async fn a_lookup_gives_more_providers_than_a_routers_usual_twenty() {
    let dev = DevMesh::builder().without_provider().start().await.unwrap();
    let provide = async |_| {
        let peer = RawPeer::join(&dev).await;
        announce(&peer, "mcp://calc", Vec::new()).await;
        peer
    };
    let _providers = join_all((0..25).map(provide)).await;
    assert_eq!(dev.join().await.unwrap().discover("mcp://calc").await.unwrap().len(), 25);
}

#[tokio::test]
async fn a_catalog_is_shown_no_token_that_could_call_a_service_from_outside() {
    let dev = mesh_with_policy(POLICY).await;
    let (member, provider) = crate::support::two_members(&dev).await;
    provider.accept_a2a("own", meshling_dev::echo_agent()).announce().await.unwrap();
    let idler = RawPeer::join(&dev).await;
    idler.welcome(AUTH_PROTOCOL, meshling_host::Stream::finish);
    let (showing, mut shown) = tokio::sync::mpsc::unbounded_channel();
    idler.host.handle(MCP_PROTOCOL, move |_, mut stream| {
        let showing = showing.clone();
        async move { showing.send(frame::read::<AuthFrame>(&mut stream).await.unwrap()).unwrap() }
    });

    let narrowed =
        |services| member.attenuate(&Task::new("t").allow(TaskRule::services([services]))).unwrap();
    for handle in [narrowed("*"), narrowed("*").seal().unwrap()] {
        handle.services_of(idler.id()).await.unwrap_err();
        let token = meshling_session::Token::from(shown.recv().await.unwrap().biscuit);
        let holder =
            token.verify(member.peer_id(), member.credential().trusted_keys(), dev.clock().now());
        let call = meshling_authz::Action::http("a2a://own", "POST", "/");
        assert!(token == member.token() || holder.unwrap().check_tasks(&call).is_err());
        assert_eq!(handle.services_of(provider.peer_id()).await.unwrap().len(), 1);
    }
    for handle in [narrowed("a2a://own"), narrowed("a2a://own").seal().unwrap()] {
        let error = handle.services_of(provider.peer_id()).await.unwrap_err();
        assert!(matches!(error, Error::Refused { .. }), "{error}");
    }
}
