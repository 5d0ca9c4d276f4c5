//! MCP streams that stay open while the grounds for them go.

use std::time::Duration;

use meshling_a2a_http::Listening;
use meshling_carrier::Outcome;
use meshling_dev::{Calc, DevMesh};
use meshling_mcp_relay::{
    Client, FramedTransport, Functions, Invocation, MAX_MESSAGE, Progress, Session, Upstream,
    rmcp::transport::streamable_http_server::{
        StreamableHttpService, session::local::LocalSessionManager,
    },
};
use meshling_session::{Caller, Mesh, Task, TaskRule, Token};
use meshling_wire::{
    frame::{self, Codec},
    names::MCP_PROTOCOL,
    pb::{AuthFrame, AuthResponse},
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::codec::Framed;

use crate::support::{RawPeer, bare_mesh, soon, two_members};

/// A client that, unlike ours, never leaves its stream.
async fn hold_open(raw: &RawPeer, provider: &Mesh, service: &str, token: &Token) -> Client {
    let mut stream = raw.connect(provider).await.open(MCP_PROTOCOL).await.unwrap();
    let hello = AuthFrame { biscuit: token.as_bytes().into(), target_service: service.into() };
    frame::write(&mut stream, &hello).await.unwrap();
    assert!(frame::read::<AuthResponse>(&mut stream).await.unwrap().success);
    let frames = FramedTransport::new(Framed::new(stream, Codec::new(MAX_MESSAGE)));
    Client::new(Session::over_frames(frames).await.unwrap())
}

async fn over_http(handler: impl meshling_mcp_relay::rmcp::ServerHandler + Clone) -> Listening {
    let sessions = LocalSessionManager::default().into();
    let service =
        StreamableHttpService::new(move || Ok(handler.clone()), sessions, Default::default());
    Listening::on("127.0.0.1:0", service).await.unwrap()
}

#[tokio::test]
async fn a_task_an_expiry_a_withdrawn_grant_and_a_ban_each_reach_an_open_stream() {
    let policy = |rules: &str| {
        format!("roles: [{{name: 'mesh:role:node', allowed_targets: ['*'], allowed_publish: ['*'], custom_datalog: [{rules}]}}]").parse().unwrap()
    };
    let granting = || policy(r#"'granted_service_all("mcp") <- node($n)'"#);
    let backend = over_http(Calc).await;
    for service in ["mcp://own", "mcp://forwarded"] {
        let dev = DevMesh::builder()
            .strict()
            .without_provider()
            .policy(granting())
            .start()
            .await
            .unwrap();
        let (provider, raw) = (dev.join().await.unwrap(), RawPeer::join(&dev).await);
        provider.serve_mcp("own", Calc).await.unwrap();
        provider.forward_mcp("forwarded", Upstream::url(&backend.url()).unwrap()).await.unwrap();
        let credential = raw.member.credential();
        let task = Task::new("sums")
            .allow(TaskRule::services([service]).tools(["add"]))
            .lasting(Duration::from_mins(2));
        let narrow = credential
            .token()
            .attenuate(&task, credential.trusted_keys(), dev.clock().now())
            .unwrap();
        let (whole, narrow) = (
            hold_open(&raw, &provider, service, credential.token()).await,
            hold_open(&raw, &provider, service, &narrow).await,
        );
        let call = async |client: &Client, tool| {
            client
                .call(tool, json!({"a": 1, "b": 1, "message": "2"}))
                .await
                .map(|result| result.text())
                .map_err(|error| error.outcome())
        };
        let (allowed, refused) = (Ok("2".into()), Err(Outcome::Refused));

        assert_eq!(call(&narrow, "add").await, allowed);
        assert_eq!(call(&narrow, "echo").await, refused);
        assert!(
            narrow.raw("resources/list", json!({})).await.unwrap_err().to_string().contains("1001")
        );
        assert!(narrow.read("file:///a").await.unwrap_err().is_denied());
        assert!(narrow.prompt("p", ()).await.unwrap_err().is_denied());
        assert!(narrow.subscribe("file:///a").await.is_err_and(|error| error.is_denied()));
        assert_eq!(call(&narrow, "add").await, allowed);
        dev.advance(Duration::from_mins(3));
        assert_eq!(call(&narrow, "add").await, refused);

        for (policy, expected) in [(policy(""), &refused), (granting(), &allowed)] {
            dev.set_policy(policy).await;
            provider.sync().await;
            assert_eq!(call(&whole, "echo").await, *expected);
        }
        dev.ban(raw.id()).await;
        provider.sync().await;
        assert!(call(&whole, "echo").await.is_err());
    }
}

#[tokio::test]
async fn a_function_knows_its_caller_reports_progress_and_is_dropped_when_cancelled() {
    let dev = bare_mesh().await;
    let (caller, provider) = two_members(&dev).await;
    let (events, mut heard) = mpsc::unbounded_channel();
    let who = async |(), call: Invocation| {
        (1..=3).for_each(|step| call.report(Progress::new(step).of(3)));
        let by_header = || {
            Some(call.get::<http::request::Parts>()?.headers["x-peer-id"].to_str().ok()?.to_owned())
        };
        Ok(call.get::<Caller>().map(|caller| caller.peer_id().to_string()).or_else(by_header))
    };
    let hang = async move |(), _| {
        let (_alive, dropped) = tokio::sync::oneshot::channel::<()>();
        events.send(dropped)?;
        std::future::pending::<Result<(), _>>().await
    };
    let functions = Functions::new().tool("who", "", who).tool("hang", "", hang).tool(
        "fail",
        "",
        async |(), _| Err::<(), _>("no luck".into()),
    );
    let backend = over_http(functions.clone()).await;
    provider.serve_mcp("own", functions).announce().await.unwrap();
    provider
        .forward_mcp("forwarded", Upstream::url(&backend.url()).unwrap())
        .announce()
        .await
        .unwrap();

    for service in ["mcp://own", "mcp://forwarded"] {
        let tools = caller.mcp(service).await.unwrap();
        let (progress, steps) = std::sync::mpsc::channel();
        let who = tools
            .call("who", ())
            .on_progress(move |step| progress.send(step.done).unwrap())
            .await
            .unwrap();
        assert_eq!(
            (who.text(), steps.try_iter().collect::<Vec<_>>()),
            (caller.peer_id().to_string(), vec![1.0, 2.0, 3.0])
        );

        let failed = tools.call("fail", ()).await.unwrap();
        assert_eq!((failed.is_error(), failed.text().as_str()), (true, "no luck"));
        assert_eq!(tools.call("absent", ()).await.unwrap_err().outcome(), Outcome::Refused);

        let call = tokio::spawn(tools.call("hang", ()).into_future());
        let dropped = heard.recv().await.unwrap();
        call.abort();
        soon(dropped).await.unwrap_err();
    }
}
