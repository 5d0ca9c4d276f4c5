use std::sync::Arc;

use axum::Router;
use meshling_dev::{DevMesh, echo_agent};
use meshling_identity::PeerId;
use meshling_session::{Mesh, Status};
use meshling_wire::{frame, names::GO_AWAY_PROTOCOL, pb::RouterGoAway};
use tokio::sync::Barrier;

use crate::support::{RawPeer, bare_mesh, eager, get, router_address, two_members, until};

fn held(status: &Status) -> Vec<PeerId> {
    status.routers.iter().map(|router| router.peer_id).collect()
}

async fn on_router(dev: &DevMesh, index: usize) -> Mesh {
    eager(dev.member()).pin_routers([dev.routers()[index]]).join().await.unwrap()
}

#[tokio::test]
async fn routers_are_held_by_count_selector_and_preference() {
    let labels = [
        [("region", "eu"), ("zone", "a")],
        [("region", "eu"), ("zone", "b")],
        [("region", "us"), ("zone", "b")],
    ];
    let dev = DevMesh::builder()
        .strict()
        .labelled_routers(labels)
        .without_provider()
        .start()
        .await
        .unwrap();
    assert_eq!(dev.join().await.unwrap().status().routers.len(), 2);
    let choosy = dev
        .member()
        .router_count(1)
        .router_selector([("region", "eu")])
        .router_preference([("zone", "b")]);
    assert_eq!(held(&choosy.join().await.unwrap().status()), [dev.routers()[1]]);
    assert!(
        dev.member()
            .router_selector([("region", "mars")])
            .join()
            .await
            .unwrap_err()
            .to_string()
            .contains("none that fits")
    );
}

#[tokio::test]
async fn a_peer_on_another_router_is_reached_without_holding_that_router() {
    let dev = DevMesh::builder().strict().routers(2).without_provider().start().await.unwrap();
    let (caller, agent) = (on_router(&dev, 0).await, on_router(&dev, 1).await);
    agent.accept_a2a("agent", echo_agent()).await.unwrap();
    assert_eq!(caller.agent(agent.peer_id()).send("hi").await.unwrap().text(), "echo: hi");
    assert_eq!(held(&caller.status()), [dev.routers()[0]]);
}

#[tokio::test]
async fn a_restarted_router_is_rejoined_at_its_new_address() {
    let dev = bare_mesh().await;
    let ((caller, agent), router) = (two_members(&dev).await, dev.routers()[0]);
    agent.accept_a2a("agent", echo_agent()).announce().await.unwrap();
    caller.agent(agent.peer_id()).send("hi").await.unwrap();

    dev.stop_router(router).await.unwrap();
    until(&agent, |status| !status.is_reachable() && status.router_failures.len() == 1).await;
    dev.restart_router(router).await.unwrap();
    // The router grants a reservation only after a handshake, so being reachable shows the order.
    for member in [&agent, &caller] {
        until(member, |status| {
            status.relay_addresses().any(|at| at.starts_with(&router_address(&dev, 0)))
        })
        .await;
    }
    assert_eq!(caller.agent(agent.peer_id()).send("again").await.unwrap().text(), "echo: again");
    assert!(agent.status().router_failures.is_empty());
}

#[tokio::test]
async fn a_drained_router_is_left_at_once_while_a_call_in_flight_finishes() {
    let dev = DevMesh::builder().strict().routers(2).without_provider().start().await.unwrap();
    let (caller, agent) =
        (dev.join().await.unwrap(), dev.member().router_count(1).join().await.unwrap());
    let (drained, meeting) = (held(&agent.status())[0], Arc::new(Barrier::new(2)));
    let handler_side = meeting.clone();
    let slow = async move || {
        handler_side.wait().await;
        handler_side.wait().await;
    };
    agent
        .accept_a2a("agent", Router::new().route("/slow", axum::routing::get(slow)))
        .await
        .unwrap();

    let (in_flight, ()) = tokio::join!(get(&caller, agent.peer_id(), "/slow"), async {
        meeting.wait().await;
        dev.drain(drained).await.unwrap();
        until(&agent, |status| status.is_reachable() && held(status) != [drained]).await;
        meeting.wait().await;
    });
    assert_eq!(in_flight.unwrap().status(), 200);
    assert_eq!(agent.status().go_aways, [("DRAINING", 1)].into());

    // New calls no longer depend on the old circuit.
    dev.stop_router(drained).await.unwrap();
    assert_eq!(get(&caller, agent.peer_id(), "/x").await.unwrap().status(), 404);
}

#[tokio::test]
async fn a_go_away_from_anyone_but_a_held_router_is_ignored() {
    let dev = bare_mesh().await;
    let (member, raw) = (dev.join().await.unwrap(), RawPeer::join(&dev).await);
    let mut stream = raw.connect(&member).await.open(GO_AWAY_PROTOCOL).await.unwrap();
    frame::write(&mut stream, &RouterGoAway::default()).await.unwrap();
    stream.finish().await;
    assert!(member.status().is_reachable() && member.status().go_aways.is_empty());
}

#[tokio::test]
async fn a_banned_router_is_replaced() {
    let dev = DevMesh::builder().strict().routers(3).without_provider().start().await.unwrap();
    let member = eager(dev.member()).join().await.unwrap();
    let banned = held(&member.status())[0];
    dev.ban(banned).await;
    until(&member, |status| status.routers.len() == 2 && !held(status).contains(&banned)).await;
}
