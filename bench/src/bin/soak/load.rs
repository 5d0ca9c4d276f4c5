//! Many members, many requests, and peers that take more than their share.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::any};
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream,
};
use http::{Request, StatusCode};
use meshling::{
    Mesh,
    http::Body,
    mesh::{HttpClient, Tuning},
};
use meshling_dev::{DevMesh, echo_agent};
use tokio::{sync::Barrier, task::JoinSet, time::sleep};

use crate::level::Level;

const MEMBERS: usize = 500;
const AT_ONCE: usize = 2000;
const SLOW_SENDERS: usize = 480;
const FLOODERS: usize = 480;
const ORDINARY_CALLS: usize = 200;
/// An ordinary call that takes longer has not been served.
const STARVED: Duration = Duration::from_secs(5);

pub(crate) async fn run() -> Result<()> {
    let dev = DevMesh::builder().without_provider().start().await?;
    many_members(&dev).await.context("many members")?;
    many_requests(&dev).await.context("many requests")?;
    greedy_peers(&dev).await.context("greedy peers")
}

async fn many_members(dev: &DevMesh) -> Result<()> {
    let agent = dev.join().await?;
    agent.accept_a2a("agent", echo_agent()).await?;
    let alone = Level::now()?;
    let joining =
        stream::iter(0..MEMBERS).map(|_| dev.member().calls_only().join()).buffer_unordered(32);
    let (members, peer): (Vec<Mesh>, _) = (joining.try_collect().await?, agent.peer_id());
    let (since, heap) = (Instant::now(), crate::HEAP.allocated());
    let call = |member: Mesh| async move {
        let name = member.peer_id().to_string();
        ensure!(member.agent(peer).send(name.as_str()).await?.text() == format!("echo: {name}"));
        Ok(())
    };
    members
        .iter()
        .cloned()
        .map(call)
        .collect::<JoinSet<_>>()
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    ensure!(agent.authenticated_peers().len() >= MEMBERS);
    let each = crate::HEAP.allocated().saturating_sub(heap) / MEMBERS / 1024;
    println!(
        "load: {MEMBERS} members called one agent at once, in {:.1?} and {each} KiB for each circuit",
        since.elapsed()
    );
    join_all(members.iter().map(Mesh::close)).await;
    drop(members);
    let left = alone.regained(Level::CALLERS).await?;
    println!("load: the agent's process, before: {alone}. Once they had left: {left}");
    agent.close().await;
    Ok(())
}

async fn many_requests(dev: &DevMesh) -> Result<()> {
    let roomy = |tuning: &mut Tuning| {
        (tuning.transport.max_streams, tuning.limits.concurrent_requests) = (AT_ONCE, AT_ONCE)
    };
    let (provider, caller) =
        tokio::try_join!(dev.member().tune(roomy).join(), dev.member().tune(roomy).join())?;
    // None is answered until all have arrived.
    let all = Arc::new(Barrier::new(AT_ONCE));
    provider
        .accept_a2a(
            "agent",
            Router::new().fallback(async move || all.wait().await.is_leader().to_string()),
        )
        .await?;
    let (url, since) = (HttpClient::url(provider.peer_id(), "a2a://agent")?, Instant::now());
    let statuses = try_join_all((0..AT_ONCE).map(|_| post(&caller, &url, Body::default()))).await?;
    ensure!(statuses.iter().all(StatusCode::is_success));
    println!("load: {AT_ONCE} requests ran at once on one connection, in {:.1?}", since.elapsed());
    tokio::join!(provider.close(), caller.close());
    Ok(())
}

async fn greedy_peers(dev: &DevMesh) -> Result<()> {
    let provider =
        dev.member().tune(|tuning| tuning.limits.requests_per_second = 500).join().await?;
    provider.accept_a2a("agent", Router::new().route("/", any(async |body: Bytes| body))).await?;
    let url = HttpClient::url(provider.peer_id(), "a2a://agent")?;
    let (slow, flooder, ordinary) = tokio::try_join!(dev.join(), dev.join(), dev.join())?;

    let (mut greedy, turned_away) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    for _ in 0..SLOW_SENDERS {
        let drip = stream::repeat(())
            .then(|()| sleep(Duration::from_millis(500)))
            .map(|()| Ok::<_, Infallible>(Bytes::from("x")));
        let (slow, url) = (slow.clone(), url.clone());
        greedy.spawn(async move { post(&slow, &url, Body::from_stream(drip)).await.map(drop) });
    }
    for _ in 0..FLOODERS {
        let (flooder, url, turned_away) = (flooder.clone(), url.clone(), turned_away.clone());
        greedy.spawn(async move {
            loop {
                let is_busy =
                    post(&flooder, &url, Body::default()).await? == StatusCode::TOO_MANY_REQUESTS;
                turned_away.fetch_add(is_busy.into(), Ordering::Relaxed);
            }
        });
    }
    let mut slowest = Duration::ZERO;
    for _ in 0..ORDINARY_CALLS {
        let since = Instant::now();
        ensure!(post(&ordinary, &url, "hello".into()).await?.is_success());
        slowest = slowest.max(since.elapsed());
        sleep(Duration::from_millis(10)).await;
    }
    let (turned_away, stopped) = (turned_away.load(Ordering::Relaxed), greedy.try_join_next());
    ensure!(turned_away > 0 && stopped.is_none(), "the greedy peers were not at work: {stopped:?}");
    ensure!(slowest < STARVED, "an ordinary call took {slowest:?}");
    println!(
        "load: beside a slow peer and a flood ({turned_away} turned away), the slowest call took {slowest:.1?}"
    );
    greedy.shutdown().await;
    join_all([provider, slow, flooder, ordinary].iter().map(Mesh::close)).await;
    Ok(())
}

async fn post(mesh: &Mesh, url: &str, body: Body) -> Result<StatusCode> {
    let (head, body) = mesh.http().send(Request::post(url).body(body)?).await?.into_parts();
    body.bytes(1024).await?;
    Ok(head.status)
}
