//! Waits of up to a minute, all at once, each on a peer that never answers.

use std::{future::pending, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{Json, Router, routing::post};
use futures::{FutureExt, future::LocalBoxFuture};
use http::Request;
use meshling::{
    Mesh, Swarmd, Toolbox, a2a,
    http::{Body, Listening},
    json,
    mcp::{Client, Functions, Upstream},
    mesh::{HttpClient, Peer},
    swarmd::Credentials,
    toolbox::Group,
};
use meshling_carrier::Direct;
use meshling_dev::DevMesh;
use meshling_identity::Identity;
use meshling_mcp_relay::{FramedTransport, Session};
use meshling_wire::{
    frame::Codec,
    names::{AUTH_PROTOCOL, HTTP_PROTOCOL},
};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::{Instant, timeout},
};
use tokio_util::codec::Framed;

use super::{
    QUICK, Trials, answer,
    direct::{initialized, mcp_client, open_workspace, posted, serve, serve_endless_agent},
    refusal,
    search::find,
    transport::{HOP, host},
};

type Wait<'a> = LocalBoxFuture<'a, Result<(), String>>;

/// `attempt` must fail once `seconds` have passed, and say so.
fn wait<'a, T: std::fmt::Debug, E: Into<anyhow::Error>>(
    what: &'a str,
    seconds: u64,
    attempt: impl IntoFuture<Output = Result<T, E>> + 'a,
) -> Wait<'a> {
    let timed = async move {
        let (limit, since) = (Duration::from_secs(seconds), Instant::now());
        refusal(what, &format!("{limit:?}"), limit + QUICK, attempt).await?;
        let is_early = since.elapsed() < limit;
        if is_early {
            Err(format!("{what}: it gave up after {:?}", since.elapsed()))
        } else {
            Ok(())
        }
    };
    timed.boxed_local()
}

/// A peer that is too slow is told nothing: `held` must end once `seconds` have passed.
fn hang_up<'a>(what: &'a str, seconds: u64, held: impl Future + 'a) -> Wait<'a> {
    let timed = async move {
        let (limit, since) = (Duration::from_secs(seconds), Instant::now());
        let is_kept = timeout(limit + QUICK, held).await.is_ok() && since.elapsed() >= limit;
        is_kept.then_some(()).ok_or(format!("{what}: held for {:?}", since.elapsed()))
    };
    timed.boxed_local()
}

pub(super) async fn try_all(trials: &mut Trials) -> Result<()> {
    let silent = serve(Router::new().fallback(pending::<()>)).await?;
    let starts = async |Json(call): Json<Value>| {
        if call["method"] == "tools/list" {
            pending::<()>().await;
        }
        Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": initialized()}))
    };
    let unlisted = serve(Router::new().route("/", post(starts))).await?;
    let (mesh, direct) =
        tokio::try_join!(on_a_mesh(&silent, &unlisted), directly(&silent, &unlisted))?;
    mesh.into_iter().chain(direct).for_each(|tried| trials.note(tried));
    Ok(())
}

async fn on_a_mesh(silent: &Listening, unlisted: &Listening) -> Result<Vec<Result<(), String>>> {
    let dev = DevMesh::builder().without_provider().start().await?;
    let provider = dev.member().listen("/ip4/127.0.0.1/tcp/0").join().await?;
    let caller = dev.join().await?;
    provider.accept_a2a("agent", Router::new().fallback(pending::<()>)).await?;
    let endless = Functions::new().tool("wait", "", async |(), _| pending::<Result<(), _>>().await);
    provider.serve_mcp("endless", endless).await?;
    provider.forward_mcp("unlisted", Upstream::url(&unlisted.url())?).await?;
    let tools = caller.mcp_at(provider.peer_id(), "mcp://endless").await?;
    let request =
        Request::post(HttpClient::url(provider.peer_id(), "a2a://agent")?).body(Body::default())?;

    let deaf = TcpListener::bind("127.0.0.1:0").await?;
    let (port, nobody) = (deaf.local_addr()?.port(), Identity::generate().peer_id());
    let unsecured: Peer = format!("/ip4/127.0.0.1/tcp/{port}/p2p/{nobody}").parse()?;
    let mute = host()?;
    mute.handle(AUTH_PROTOCOL, async |_, _stream| pending().await);
    mute.handle(HOP, async |_, _stream| pending().await);
    let address = mute.listen(&"/ip4/127.0.0.1/tcp/0".parse()?).await?;
    let secured: Peer = address.to_string().parse()?;

    let stranger = host()?;
    let relay = stranger.dial(mute.peer_id(), &address).await?;
    let door = provider.direct_addresses().first().context("no address")?.parse()?;
    let connection = stranger.dial(provider.peer_id(), &door).await?;
    let half_a_head = async {
        let mut stream = connection.open(HTTP_PROTOCOL).await?;
        stream.write_all(b"GET / HTTP/1.1\r\n").await?;
        stream.flush().await?;
        anyhow::Ok(stream.read_to_end(&mut Vec::new()).await?)
    };
    let (near, _far) = tokio::io::duplex(4096);
    let frames = FramedTransport::new(Framed::new(near, Codec::new(4096)));
    let unstarted = Session::builder().over_frames(frames);
    let search = async {
        let query = json!({"peer_id": provider.peer_id().to_string(), "service_name": "unlisted"});
        let rows = find(&caller, query).await?;
        ensure!(rows.iter().all(|row| row["error"].is_null()), "{rows:?}");
        Ok(())
    };

    let no_jwt = Mesh::builder(dev.url()).jwt_with(pending::<Result<String, std::io::Error>>);
    let tried = futures::future::join_all([
        wait("a control-plane request", 30, Mesh::builder(silent.url()).token("token").join()),
        wait("a JWT callback", 30, no_jwt.join()),
        wait("connecting and securing", 15, caller.authenticate(unsecured.clone())),
        wait("a catalog", 10, caller.services_of(unsecured)),
        wait("a relay's answer", 10, stranger.dial_through(&relay, nobody)),
        hang_up("the head of a request", 10, half_a_head),
        wait("starting a session on a stream", 60, unstarted.map(|opened| opened.map(Client::new))),
        wait("searching a peer", 5, search),
        wait("a handshake", 10, caller.authenticate(secured)),
        wait("the head of a response", 60, answer(caller.http().send(request))),
        wait("a tool call", 3, tools.call("wait", ()).timeout(Duration::from_secs(3))),
    ])
    .await;
    tokio::join!(caller.close(), provider.close(), mute.close(), stranger.close());
    Ok(tried)
}

async fn directly(silent: &Listening, unlisted: &Listening) -> Result<Vec<Result<(), String>>> {
    let unlisted = mcp_client(unlisted).await?;
    let listing = async {
        let toolbox = Toolbox::builder().source(Group::mcp("slow", unlisted.clone())).build();
        let catalog = toolbox.catalog().await;
        ensure!(catalog.failures().is_empty(), "{:?}", catalog.failures());
        Ok(())
    };
    let unstarted = Session::with_url(Direct::default(), silent.url().parse()?, None);

    let few = Duration::from_secs(3);
    let endless = serve_endless_agent().await?;
    let agent = a2a::Client::direct(&endless.url())?;
    let (unanswered, unfinished) = (
        a2a::Client::direct(&silent.url())?.with_timeout(few),
        agent.with_wait_limit(few).with_poll_interval(few / 10),
    );

    let credentials = Credentials::new("agent", "secret").urls(silent.url(), silent.url());
    let swarmd = Swarmd::builder().credentials(credentials).attempts(1).build()?;
    let folder = tempfile::tempdir()?;
    let connections = open_workspace(&folder, &[("silent", silent)]).await?;
    let back = "http://127.0.0.1/".parse()?;

    let tried = futures::future::join_all([
        wait("starting a session", 60, unstarted.map(|opened| opened.map(Client::new))),
        wait("a page of tools", 60, unlisted.tools()),
        wait("a listing", 10, listing),
        wait("an agent's answer", 3, unanswered.send("hello")),
        wait("a task", 3, unfinished.send("go")),
        wait("the body of a request", 60, posted(endless.url(), 1)),
        wait("a token from Swarmd", 30, swarmd.subscriptions()),
        wait(
            "a provider",
            20,
            connections.credentials().login("silent", "owner").in_browser(&back),
        ),
    ])
    .await;
    connections.close().await;
    Ok(tried)
}
