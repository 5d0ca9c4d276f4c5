//! Paths that fall silent, change or are slow, with every setting at its default. The cases run at
//! once, each on a strict mesh of its own.

mod provider;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use meshling::{
    Mesh, Outcome, json,
    mcp::Client,
    mesh::{Builder, Peer},
};
use meshling_bench::{
    MIB, add,
    link::{Link, Shape},
};
use meshling_dev::DevMesh;
use tokio::time::{Instant, sleep, timeout};

use self::provider::{Provider, request};

const CALLS_END: Duration = Duration::from_secs(45);
const CALLS_MOVE: Duration = Duration::from_secs(30);
/// A stranded member tries its routers every 10 s, and a dial takes up to 15.
const RECOVERY: Duration = Duration::from_secs(60);
const ATTEMPT: Duration = Duration::from_secs(3);
const MEGABIT: Shape = Shape { delay: Duration::from_millis(50), rate: 125_000 };

pub(crate) async fn run() -> Result<()> {
    tokio::try_join!(
        async { Box::pin(silent_router()).await.context("a silent router") },
        async { Box::pin(silent_provider()).await.context("a silent provider") },
        async { Box::pin(changed_network()).await.context("a changed network") },
        try_join_all([Load::SixteenResults, Load::OneUpload, Load::OneDownload].map(
            async |load| {
                Box::pin(slow_link(load)).await.with_context(|| format!("a slow link, {load:?}"))
            }
        )),
    )
    .map(drop)
}

async fn strict_mesh() -> Result<DevMesh> {
    Ok(DevMesh::builder().strict().without_provider().start().await?)
}

async fn behind_a_link(dev: &DevMesh, shape: Shape) -> Result<(Mesh, Link)> {
    let (link, address) = Link::to_peer(&dev.router_addresses()[1], shape)?;
    let member: Builder = dev.member().pin_routers([address.parse::<Peer>()?]);
    Ok((member.join().await?, link))
}

/// How long it takes from `since` until `attempt` works. Each try is given up after a few seconds.
async fn time_until<F: Future<Output = Result<()>>>(
    since: Instant,
    limit: Duration,
    attempt: impl Fn() -> F,
) -> Result<Duration> {
    loop {
        let tried = timeout(ATTEMPT, attempt()).await;
        ensure!(since.elapsed() < limit, "after {limit:?} it still gives {tried:?}");
        if let Ok(Ok(())) = tried {
            return Ok(since.elapsed());
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Leaves a tool call, a request and a body in flight, causes the fault, and waits until all have
/// ended. Returns when the fault began.
async fn cut_in_flight(
    caller: &Mesh,
    provider: &Provider,
    fault: impl FnOnce(),
) -> Result<Instant> {
    let tools = caller.mcp("mcp://work").await?;
    let http = caller.http();
    let body = http.send(request("/endless", 0)?).await?.into_body();
    let ending = async {
        let (tool, head, body) =
            tokio::join!(tools.call("wait", ()), http.send(request("/wait", 0)?), body.bytes(MIB));
        let outcomes =
            [tool.err().map(|error| error.outcome()), head.err().map(|error| error.outcome())];
        ensure!(
            outcomes == [Some(Outcome::MayHaveRun); 2] && body.is_err(),
            "{outcomes:?}, {body:?}"
        );
        Ok(())
    };
    let causing = async {
        provider.wait_for_calls(3).await?;
        fault();
        Ok(Instant::now())
    };
    let ((), since) = tokio::try_join!(ending, causing)?;
    ensure!(since.elapsed() < CALLS_END, "calls in flight ended after {:?}", since.elapsed());
    Ok(since)
}

async fn silent_router() -> Result<()> {
    let dev = strict_mesh().await?;
    let (caller, callers_link) = behind_a_link(&dev, Shape::NEAR).await?;
    let (member, providers_link) = behind_a_link(&dev, Shape::NEAR).await?;
    let provider = Provider::start(member).await?;
    let calc = caller.mcp("mcp://calc").await?;
    let links = [callers_link, providers_link];

    let since =
        cut_in_flight(&caller, &provider, || links.iter().for_each(|link| link.set_silent(true)))
            .await?;
    let ended = since.elapsed();
    provider.wait_until_nothing_is_left().await?;
    links.iter().for_each(|link| link.set_silent(false));
    let back = time_until(Instant::now(), RECOVERY, || add(&calc)).await?;
    println!(
        "networks: calls ended {ended:.1?} into a router's silence, and worked {back:.1?} after it"
    );
    tokio::join!(caller.close(), provider.mesh.close());
    Ok(())
}

async fn silent_provider() -> Result<()> {
    let dev = strict_mesh().await?;
    let caller = dev.join().await?;
    let (member, link) = behind_a_link(&dev, Shape::NEAR).await?;
    let first = Provider::start(member).await?;
    let calc = caller.mcp("mcp://calc").await?;
    let http = caller.http();
    let fetch = async || {
        ensure!(http.send(request("/bytes/1", 0)?).await?.status() == 200);
        Ok(())
    };
    fetch().await?;
    let second = Provider::start(dev.join().await?).await?;

    link.set_silent(true);
    let since = Instant::now();
    let (tools, requests) = tokio::try_join!(
        time_until(since, CALLS_MOVE, || add(&calc)),
        time_until(since, CALLS_MOVE, fetch)
    )?;
    first.wait_until_nothing_is_left().await?;
    println!(
        "networks: tool calls moved off a silent provider in {tools:.1?}, and requests in {requests:.1?}"
    );
    join_all([&caller, &first.mesh, &second.mesh].map(Mesh::close)).await;
    Ok(())
}

/// The provider's own connection lives on, so only the router or a ping can tell it that the caller has gone.
async fn changed_network() -> Result<()> {
    let dev = strict_mesh().await?;
    let (caller, link) = behind_a_link(&dev, Shape::NEAR).await?;
    let provider = Provider::start(dev.join().await?).await?;
    let calc = caller.mcp("mcp://calc").await?;

    let since = cut_in_flight(&caller, &provider, || link.change_network()).await?;
    provider.wait_until_nothing_is_left().await?;
    let back = time_until(since, RECOVERY, || add(&calc)).await?;
    println!("networks: a member that changed its network called again after {back:.1?}");
    tokio::join!(caller.close(), provider.mesh.close());
    Ok(())
}

/// Each keeps the link full for longer than silence is allowed to last.
#[derive(Clone, Copy, Debug)]
enum Load {
    SixteenResults,
    /// To the member behind the link.
    OneUpload,
    /// From the member behind the link.
    OneDownload,
}

async fn slow_link(load: Load) -> Result<()> {
    const LONG: usize = 12 * MIB;
    let dev = strict_mesh().await?;
    let caller = dev.join().await?;
    let (member, _link) = behind_a_link(&dev, MEGABIT).await?;
    let provider = Provider::start(member).await?;
    let mut status = provider.mesh.watch();
    let since = Instant::now();

    let transfer = async {
        match load {
            Load::SixteenResults => {
                let clients =
                    try_join_all((0..16).map(async |_| caller.stateful().mcp("work").await))
                        .await?;
                try_join_all(clients.iter().map(large_result)).await.map(drop)
            }
            Load::OneUpload | Load::OneDownload => {
                let (sent, asked) =
                    if matches!(load, Load::OneUpload) { (LONG, 1) } else { (0, LONG) };
                let response =
                    caller.http().send(request(&format!("/bytes/{asked}"), sent)?).await?;
                ensure!(response.into_body().bytes(LONG).await?.len() == asked);
                Ok(())
            }
        }
    };
    tokio::select! {
        transferred = transfer => transferred?,
        _ = status.wait_for(|status| !status.is_reachable()) => anyhow::bail!("it was taken for dead"),
    }
    ensure!(since.elapsed() > CALLS_END, "the link was full for only {:?}", since.elapsed());
    println!("networks: a full link of 1 Mbit/s lasted for {load:?}, {:.0?}", since.elapsed());
    tokio::join!(caller.close(), provider.mesh.close());
    Ok(())
}

async fn large_result(tools: &Client) -> Result<()> {
    const LENGTH: usize = 500_000;
    ensure!(tools.call("text", json!({"length": LENGTH})).await?.text().len() == LENGTH);
    Ok(())
}
