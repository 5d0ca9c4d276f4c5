use meshling_dev::{DevMesh, Transport, echo_agent};
use meshling_session::{
    Denial, EnrollError, Error, Mesh, Peer,
    a2a::{Agent, AgentCard, Job},
};
use meshling_wire::{frame::FrameError, names::AUTH_PROTOCOL};
use serde_json::json;
use tempfile::tempdir;
use tokio::io::AsyncWriteExt;

use crate::support::{RawPeer, bare_mesh, get, router_address, soon, two_members};

#[tokio::test]
async fn one_process_enrolls_joins_and_calls_a_tool_through_a_router_with_no_open_port() {
    for transport in [Transport::Tcp, Transport::WebSocket] {
        let dev = DevMesh::builder().strict().transport(transport).start().await.unwrap();
        let mesh = dev.join().await.unwrap();
        let sum = mesh
            .mcp("mcp://calc")
            .await
            .unwrap()
            .call("add", json!({"a": 2, "b": 3}))
            .await
            .unwrap();
        assert_eq!(sum.parse::<serde_json::Value>().unwrap(), json!({"sum": 5}));
        assert!(
            mesh.direct_addresses().is_empty()
                && dev.provider().unwrap().direct_addresses().is_empty()
        );
    }
}

#[tokio::test]
async fn a_reservation_with_no_address_leaves_a_member_reachable_at_the_routers_own() {
    let dev = bare_mesh().await;
    let (caller, member) = two_members(&dev).await;
    let circuit = format!("{}/p2p-circuit/p2p/{}", router_address(&dev, 0), member.peer_id());
    assert_eq!(member.status().relay_addresses().collect::<Vec<_>>(), [&circuit]);
    assert_eq!(
        caller.authenticate(circuit.parse::<Peer>().unwrap()).await.unwrap().peer_id(),
        member.peer_id()
    );
    assert_eq!(member.authenticated_peers(), [caller.peer_id()]);
}

#[tokio::test]
async fn a_member_that_listens_is_dialed_directly_even_with_the_router_gone() {
    let dev = bare_mesh().await;
    let (caller, member) = (
        dev.join().await.unwrap(),
        dev.member().listen("/ip4/127.0.0.1/tcp/0/ws").join().await.unwrap(),
    );
    dev.stop_router(dev.routers()[0]).await.unwrap();
    assert!(matches!(caller.authenticate(member.peer_id()).await, Err(Error::Unreachable { .. })));
    caller.authenticate(member.direct_addresses()[0].parse::<Peer>().unwrap()).await.unwrap();
}

#[tokio::test]
async fn by_default_a_member_publishes_and_serves_nothing() {
    let dev = bare_mesh().await;
    let (caller, member) = two_members(&dev).await;
    assert_eq!(
        get(&caller, member.peer_id(), "/x").await.unwrap_err().outcome(),
        meshling_carrier::Outcome::Refused
    );

    member.accept_a2a("agent", echo_agent()).await.unwrap();
    assert_eq!(
        (caller.discover("a2a").await.unwrap(), caller.discover("a2a://agent").await.unwrap()),
        (vec![], vec![])
    );
    assert!(matches!(caller.mcp_at(member.peer_id(), "").await, Err(Error::Refused { .. })));
}

#[tokio::test]
async fn the_policy_and_the_bans_are_known_when_join_returns() {
    let policy =
        "roles: [{name: 'mesh:role:node', allowed_services: ['*'], allowed_targets: ['*']}]";
    let dev = DevMesh::builder()
        .policy(policy.parse().unwrap())
        .without_provider()
        .start()
        .await
        .unwrap();
    let (provider, banned) = two_members(&dev).await;
    provider.accept_a2a("agent", echo_agent()).await.unwrap();
    assert!(matches!(
        get(&banned, provider.peer_id(), "/x").await,
        Err(Error::Untrusted { denial: Denial::NoPublishGrant(_), .. })
    ));

    // The provider's token predates this grant, so only the rules can show it.
    dev.set_policy(meshling_dev::PolicyConfig::allow_all()).await;
    dev.ban(banned.peer_id()).await;
    let newcomer = dev.member().tune(|tuning| tuning.pull_period = None).join().await.unwrap();
    assert_eq!(newcomer.status().banned, [banned.peer_id()]);
    assert_eq!(newcomer.agent(provider.peer_id()).send("hi").await.unwrap().text(), "echo: hi");
}

#[tokio::test]
async fn members_that_only_call_share_a_directory_and_cannot_be_called() {
    let (dev, dir) = (DevMesh::builder().strict().start().await.unwrap(), tempdir().unwrap());
    let member = || dev.member().state_dir(dir.path());
    let (first, second) =
        (member().calls_only().join().await.unwrap(), member().calls_only().join().await.unwrap());
    assert!(
        first.peer_id() == second.peer_id()
            && first.status().is_connected()
            && !first.status().is_reachable()
    );
    assert!(matches!(first.accept_a2a("agent", echo_agent()).await, Err(Error::CallsOnly)));
    assert!(matches!(member().join().await, Err(Error::Enroll(EnrollError::StateInUse(_)))));

    first.close().await;
    second.mcp("mcp://calc").await.unwrap().tools().await.unwrap();
    second.close().await;
    assert!(member().join().await.unwrap().status().is_reachable());
}

#[tokio::test]
async fn a_failed_join_names_each_router_or_the_control_plane() {
    let (dev, dir) = (bare_mesh().await, tempdir().unwrap());
    let member = dev.member().state_dir(dir.path());
    let impostor = dev.member().listen("/ip4/127.0.0.1/tcp/0").join().await.unwrap();
    let error = member
        .clone()
        .pin_routers([impostor.direct_addresses()[0].parse::<Peer>().unwrap()])
        .join()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("lacks the role mesh:role:router"), "{error}");

    dev.stop_router(dev.routers()[0]).await.unwrap();
    let error = member.clone().join().await.unwrap_err();
    assert!(matches!(&error, Error::NoRouter(tried) if tried[0].0 == dev.routers()[0]), "{error}");

    drop(dev);
    while impostor.sync().await.errors.is_empty() {}
    assert!(matches!(member.join().await, Err(Error::Enroll(EnrollError::Unreachable { .. }))));
}

#[tokio::test]
async fn a_handshake_answer_that_is_oversized_or_not_a_token_is_a_typed_error() {
    let dev = bare_mesh().await;
    let (mesh, raw) = (dev.join().await.unwrap(), RawPeer::join(&dev).await);
    let answer_with = async |bytes: &'static [u8]| {
        raw.host.handle(AUTH_PROTOCOL, move |_, mut stream| async move {
            stream.write_all(bytes).await.unwrap();
            stream.finish().await;
        });
        mesh.authenticate(raw.id()).await.unwrap_err()
    };
    assert!(matches!(
        answer_with(b"\xff\xff\xff\x7f").await,
        Error::Protocol { cause: FrameError::TooLarge { limit: 65_536, .. }, .. }
    ));
    assert!(matches!(
        answer_with(b"\x08\x08\x01\x1a\x04junk").await,
        Error::Untrusted { denial: Denial::Malformed(_), .. }
    ));
    assert!(matches!(answer_with(b"").await, Error::Refused { .. }));
}

#[tokio::test]
async fn closing_withdraws_and_dropping_the_last_handle_stops_every_task() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let dev = DevMesh::builder().strict().start().await.unwrap();
    let (caller, member) = two_members(&dev).await;
    let serving = member.accept_a2a("agent", echo_agent()).announce().await.unwrap();
    caller.agent(member.peer_id()).send("hi").await.unwrap();
    tokio::join!(member.close(), member.close(), serving.closed());
    assert_eq!(caller.discover("a2a").await.unwrap(), []);
    assert!(
        member.status().is_closed && matches!(member.discover("mcp").await, Err(Error::Closed))
    );

    // A client is a handle too.
    let calc = Mesh::mcp(&caller, "mcp://calc").await.unwrap();
    drop(caller);
    calc.tools().await.unwrap();
    drop((calc, serving, member, dev));
    soon(async {
        while tasks() > before {
            tokio::task::yield_now().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_handler_can_close_its_own_member() {
    let dev = bare_mesh().await;
    let (caller, member) = two_members(&dev).await;
    let own = member.clone();
    let serving = member
        .accept_a2a("agent", axum::Router::new().fallback(async move || own.close().await))
        .await
        .unwrap();
    assert!(get(&caller, member.peer_id(), "/shutdown").await.unwrap_err().may_have_run());
    soon(serving.closed()).await;
}

#[tokio::test]
async fn closing_ends_the_wait_for_an_agents_task() {
    let dev = bare_mesh().await;
    let provider = dev.join().await.unwrap();
    let endless = Agent::new(AgentCard::new("Endless", "Never ends."), async |job: Job| {
        job.write("working")?;
        std::future::pending::<()>().await;
        Ok("")
    });
    provider.accept_a2a("agent", endless).announce().await.unwrap();
    for addressee in [provider.peer_id().to_string(), "a2a://agent".into()] {
        let caller = dev.join().await.unwrap();
        let (began, mut has_begun) = tokio::sync::watch::channel(());
        let agent = caller.agent(&addressee).on_change(move |_| began.send_replace(()));
        let closing = async {
            has_begun.changed().await.unwrap();
            caller.close().await;
        };
        let (sent, ()) = soon(futures::future::join(agent.send("go"), closing)).await;
        let error = sent.unwrap_err();
        assert!(
            error.may_have_run() && error.to_string().ends_with("has left the mesh"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn an_offer_that_is_dropped_halfway_leaves_nothing_served() {
    let dev = bare_mesh().await;
    let member = dev.join().await.unwrap();
    for polls in 0.. {
        let mut offer = member.accept_a2a("agent", echo_agent()).announce().into_future();
        for _ in 0..polls {
            if let Some(served) = futures::FutureExt::now_or_never(&mut offer) {
                return drop(served.unwrap());
            }
            tokio::task::yield_now().await;
        }
    }
}
