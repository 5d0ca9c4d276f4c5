//! Paths that fall silent, or are slow.

use std::{sync::Arc, time::Duration};

use axum::Router;
use meshling_carrier::Outcome;
use meshling_dev::{Calc, DevMesh};
use meshling_mcp_relay::Functions;
use meshling_session::{Builder, Mesh, Peer};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    link::{Link, Shape},
    support::{bare_mesh, eager, get, router_address, soon, until},
};

fn watchful(dev: &DevMesh) -> Builder {
    eager(dev.member()).tune(|tuning| tuning.transport.silence_limit = Duration::from_secs(4))
}

async fn behind_a_link(dev: &DevMesh, member: Builder) -> (Mesh, Link) {
    let (link, address) = Link::to_peer(&router_address(dev, 0), Shape::NEAR).unwrap();
    (member.pin_routers([address.parse::<Peer>().unwrap()]).join().await.unwrap(), link)
}

/// Serves a tool and a path that never answer. Each call adds a permit.
async fn serve_forever(provider: &Mesh) -> Arc<Semaphore> {
    let calls = Arc::new(Semaphore::new(0));
    let counting = calls.clone();
    let wait = move || {
        counting.add_permits(1);
        std::future::pending::<String>()
    };
    provider.accept_a2a("agent", Router::new().fallback(wait.clone())).await.unwrap();
    let tool = move |(): (), _| futures::FutureExt::map(wait(), Ok);
    provider.serve_mcp("slow", Functions::new().tool("wait", "", tool)).await.unwrap();
    calls
}

#[tokio::test]
async fn calls_behind_a_silent_router_end_as_may_have_run_and_the_member_comes_back() {
    let dev = bare_mesh().await;
    let provider = dev.join().await.unwrap();
    let calls = serve_forever(&provider).await;
    provider.serve_mcp("calc", Calc).await.unwrap();
    let (caller, link) = behind_a_link(&dev, watchful(&dev)).await;
    let slow = caller.mcp_at(provider.peer_id(), "slow").await.unwrap();
    let calc = caller.mcp_at(provider.peer_id(), "calc").await.unwrap();

    let silencing = async {
        calls.acquire_many(2).await.unwrap().forget();
        link.change_network();
    };
    let (tool, http, ()) = soon(async {
        tokio::join!(slow.call("wait", ()), get(&caller, provider.peer_id(), "/x"), silencing)
    })
    .await;
    assert_eq!(
        [tool.unwrap_err().outcome(), http.unwrap_err().outcome()],
        [Outcome::MayHaveRun; 2]
    );

    soon(async { while calc.call("add", json!({"a": 1, "b": 1})).await.is_err() {} }).await;
    until(&caller, meshling_session::Status::is_reachable).await;
}

#[tokio::test]
async fn calls_move_off_a_silent_provider() {
    let dev = bare_mesh().await;
    let (first, link) = behind_a_link(&dev, dev.member()).await;
    first.serve_mcp("calc", Calc).announce().await.unwrap();
    let caller = watchful(&dev).join().await.unwrap();
    let calc = caller.mcp("calc").await.unwrap();
    let second = dev.join().await.unwrap();
    second.serve_mcp("calc", Calc).announce().await.unwrap();

    link.set_silent(true);
    let add = || soon(calc.call("add", json!({"a": 1, "b": 1})).into_future());
    assert_eq!(add().await.unwrap_err().outcome(), Outcome::MayHaveRun);
    assert_eq!(add().await.unwrap().text(), "2");
    assert_eq!(second.authenticated_peers(), [caller.peer_id()]);
}

#[tokio::test]
async fn a_routers_silent_address_does_not_hold_up_its_others() {
    let dev = bare_mesh().await;
    let real = router_address(&dev, 0);
    let (link, silent) = Link::to_peer(&real, Shape::NEAR).unwrap();
    link.set_silent(true);
    // One by one, these would take longer than `soon` waits.
    let dead = ["", "/ws"].iter().flat_map(|framing| {
        ["ip4/127.0.0.1", "dns4/localhost", "dns/localhost"].map(|host| {
            silent.replace("ip4/127.0.0.1", host).replace("/p2p", &format!("{framing}/p2p"))
        })
    });
    let addresses = dead.chain([real.clone()]).map(|address| address.parse::<Peer>().unwrap());
    let member = soon(dev.member().pin_routers(addresses).join()).await.unwrap();
    assert_eq!(member.status().routers[0].address, real);
}
