//! Being found by name, and calls that move between providers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Extension, Json, Router, routing};
use futures::future::join_all;
use http::Request;
use meshling_a2a_http::{Agent, AgentCard, CARD_PATH, Job, Listening};
use meshling_carrier::Outcome;
use meshling_dev::{Calc, DevMesh, echo_agent};
use meshling_mcp_relay::{Functions, rmcp::schemars};
use meshling_session::{Caller, Mesh};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use crate::support::{agent_url, bare_mesh, get, soon, text, two_members, until};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Numbered {
    n: usize,
}

fn saying(word: &'static str) -> Agent {
    Agent::new(AgentCard::new(word, ""), async move |_: Job| Ok(word))
}

#[tokio::test]
async fn a_members_agents_are_browsed_called_by_name_reported_and_withdrawn_on_close() {
    let dev = bare_mesh().await;
    let (caller, host) = two_members(&dev).await;
    for name in ["beta", "alpha"] {
        host.accept_a2a(name, saying(name))
            .description(name.to_uppercase())
            .announce()
            .await
            .unwrap();
    }
    host.accept_a2a("hidden", saying("hidden")).await.unwrap();
    host.serve_mcp("calc", Calc).announce().await.unwrap();

    let listings = caller.browse("a2a").await.unwrap();
    let seen: Vec<_> = listings
        .iter()
        .map(|one| format!("{} {} {}", one.service, one.description, one.provider.id()))
        .collect();
    assert_eq!(
        seen,
        ["a2a://alpha ALPHA", "a2a://beta BETA"].map(|entry| format!("{entry} {}", host.peer_id()))
    );
    assert_eq!(caller.agent("a2a://beta").send("?").await.unwrap().text(), "beta");
    assert_eq!(
        caller.agent_at(host.peer_id(), "a2a://hidden").send("?").await.unwrap().text(),
        "hidden"
    );
    for (name, complaint) in [
        ("a2a://hidden", "none has announced it"),
        ("mcp://calc", "not of the type a2a"),
        ("12D3KooWmistyped", "neither a name"),
    ] {
        let error = caller.agent(name).send("?").await.unwrap_err();
        assert!(
            error.outcome() == Outcome::NeverSent && error.to_string().contains(complaint),
            "{error}"
        );
    }

    let mut catalogs = dev.catalogs();
    let reporters = soon(
        catalogs
            .wait_for(|all| all.get(&host.peer_id()).is_some_and(|services| services.len() == 3)),
    )
    .await
    .unwrap()
    .len();
    assert_eq!(reporters, 1, "a member that announces nothing reports nothing");
    host.close().await;
    assert_eq!(
        (caller.discover("a2a").await.unwrap(), caller.discover("a2a://beta").await.unwrap()),
        (vec![], vec![])
    );
}

#[tokio::test]
async fn a_service_is_withdrawn_while_its_backend_is_down_and_calls_move_at_once() {
    let dev = bare_mesh().await;
    let watchful =
        || dev.member().tune(|tuning| tuning.probe_period = Duration::from_millis(20)).join();
    let (caller, front, spare) =
        tokio::try_join!(dev.member().join(), watchful(), watchful()).unwrap();
    let backend = Listening::on("127.0.0.1:0", saying("first")).await.unwrap();
    front.accept_a2a("helper", backend.url()).announce().await.unwrap();
    let helper = caller.agent("a2a://helper");
    assert_eq!(helper.send("?").await.unwrap().text(), "first");

    let is_up = Arc::new(AtomicBool::new(false));
    let probed = is_up.clone();
    let probe = move || std::future::ready(probed.load(Ordering::SeqCst));
    spare.accept_a2a("helper", saying("second")).probe(probe).announce().await.unwrap();
    assert_eq!(caller.services_of(spare.peer_id()).await.unwrap(), []);
    is_up.store(true, Ordering::SeqCst);
    until(&spare, |status| !status.announced.is_empty()).await;

    backend.close().await;
    assert_eq!(helper.send("?").await.unwrap().text(), "second");
    until(&front, |status| status.announced.is_empty()).await;
    let found = caller.discover("a2a://helper").await.unwrap();
    assert_eq!(found.iter().map(|peer| peer.id()).collect::<Vec<_>>(), [spare.peer_id()]);

    let _again = Listening::on(backend.address(), saying("first")).await.unwrap();
    until(&front, |status| !status.announced.is_empty()).await;
    assert_eq!(caller.discover("a2a://helper").await.unwrap().len(), 2);
}

/// Calls a tool and a model from eight tasks, while `end` does away with their provider.
async fn calls_across(
    end: impl AsyncFnOnce(&Mesh, Vec<meshling_session::Serving>),
) -> (Vec<usize>, Vec<usize>) {
    const EACH: usize = 12;
    let dev = DevMesh::builder().strict().without_provider().start().await.unwrap();
    let (caller, first, second) = tokio::try_join!(dev.join(), dev.join(), dev.join()).unwrap();
    let runs = watch::Sender::new(Vec::new());
    let serve = async |mesh: &Mesh| {
        let (for_tool, for_model) = (runs.clone(), runs.clone());
        let count = async move |Numbered { n }, _| {
            for_tool.send_modify(|runs| runs.push(n));
            Ok(n)
        };
        let complete = async move |Json(n): Json<usize>| for_model.send_modify(|runs| runs.push(n));
        vec![
            mesh.serve_mcp("count", Functions::new().tool("count", "", count))
                .announce()
                .await
                .unwrap(),
            mesh.serve_inference("llm", Router::new().route("/v1/x", routing::post(complete)))
                .announce()
                .await
                .unwrap(),
        ]
    };
    let servings = serve(&first).await;
    let counter = caller.mcp("mcp://count").await.unwrap();
    let call = async |n: usize| {
        if n.is_multiple_of(2) {
            return counter
                .call("count", json!({"n": n}))
                .await
                .map(drop)
                .map_err(|error| error.outcome());
        }
        let request = Request::post("http://mesh/inference/llm/v1/x")
            .header("content-type", "application/json");
        let response = caller
            .http()
            .send(request.body(n.to_string()).unwrap())
            .await
            .map_err(|error| error.outcome())?;
        assert_eq!(response.status(), 200);
        Ok(())
    };
    call(1001).await.unwrap();
    serve(&second).await;
    runs.send_replace(Vec::new());

    let unknown = Mutex::new(Vec::new());
    let callers = join_all((0..8).map(async |task| {
        for n in task * EACH..(task + 1) * EACH {
            if let Err(outcome) = call(n).await {
                assert_eq!(outcome, Outcome::MayHaveRun);
                unknown.lock().push(n);
            }
        }
    }));
    let ending = async {
        runs.subscribe().wait_for(|runs| runs.len() > EACH).await.unwrap();
        end(&first, servings).await;
    };
    soon(futures::future::join(callers, ending)).await;
    assert_eq!(second.authenticated_peers(), [caller.peer_id()]);
    let mut runs = runs.borrow().clone();
    runs.sort_unstable();
    assert!(runs.windows(2).all(|pair| pair[0] != pair[1]), "a call ran twice");
    let unknown = unknown.into_inner();
    ((0..8 * EACH).filter(|n| !runs.contains(n) && !unknown.contains(n)).collect(), unknown)
}

#[tokio::test]
async fn when_one_of_two_providers_stops_or_leaves_no_call_is_lost_or_runs_twice() {
    let stop = async |_: &Mesh, servings: Vec<meshling_session::Serving>| {
        drop(join_all(servings.iter().map(|serving| serving.close())).await)
    };
    assert_eq!(calls_across(stop).await, (vec![], vec![]));
    // On a stalled machine, a call may still be on its way when the connection closes.
    assert_eq!(calls_across(async |mesh, _| mesh.close().await).await.0, [0; 0]);
}

#[tokio::test]
async fn a_stop_and_a_close_each_let_a_call_in_progress_finish() {
    for closes in [false, true] {
        let dev = bare_mesh().await;
        let (caller, host) = two_members(&dev).await;
        let ((started, mut has_started), (finish, may_finish)) =
            (mpsc::unbounded_channel(), watch::channel(false));
        let slow = async move |(), _| {
            started.send(())?;
            Ok(*may_finish.clone().wait_for(|&may| may).await?)
        };
        let serving = host
            .serve_mcp("slow", Functions::new().tool("slow", "", slow))
            .announce()
            .await
            .unwrap();
        let tools = caller.mcp("mcp://slow").await.unwrap();
        let call = tokio::spawn(tools.call("slow", ()).into_future());
        has_started.recv().await;

        let meanwhile = async {
            while tools.tools().await.is_ok() {}
            assert!(!tools.call("slow", ()).await.unwrap_err().may_have_run());
            finish.send_replace(true);
        };
        let ending = async { if closes { host.close().await } else { serving.close().await } };
        soon(futures::future::join(ending, meanwhile)).await;
        assert_eq!(call.await.unwrap().unwrap().text(), "true");
    }
}

#[tokio::test]
async fn a_backend_that_answers_in_a_members_words_is_not_taken_to_have_done_nothing() {
    let dev = bare_mesh().await;
    let (caller, first, second) = tokio::try_join!(dev.join(), dev.join(), dev.join()).unwrap();
    let (runs, mut ran) = mpsc::unbounded_channel();
    let mimic = async move |Json((status, text)): Json<(u16, String)>| {
        runs.send(()).unwrap();
        (
            http::StatusCode::from_u16(status).unwrap(),
            [("proxy-status", "meshling; error=destination_unavailable")],
            text,
        )
    };
    for host in [&first, &second] {
        host.serve_inference("llm", Router::new().fallback(mimic.clone()))
            .announce()
            .await
            .unwrap();
    }
    for refusal in [(404, "Service not found\n"), (503, "Service Unavailable\n")] {
        let request =
            Request::post("http://mesh/inference/llm/x").header("content-type", "application/json");
        let response =
            caller.http().send(request.body(json!(refusal).to_string()).unwrap()).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), std::iter::from_fn(|| ran.try_recv().ok()).count()),
            (refusal.0, 1)
        );
    }
}

#[tokio::test]
async fn a_model_is_served_with_its_caller_and_needs_a_publish_grant() {
    let policy = "roles: [{name: 'mesh:role:node', allowed_services: ['*'], allowed_targets: ['*'], allowed_publish: [inference://llm]}]";
    let dev = DevMesh::builder()
        .without_provider()
        .policy(policy.parse().unwrap())
        .start()
        .await
        .unwrap();
    let (caller, host) = two_members(&dev).await;
    let whoami = async |Extension(caller): Extension<Caller>| caller.peer_id().to_string();
    host.serve_inference("llm", Router::new().route("/v1/models", routing::get(whoami)))
        .announce()
        .await
        .unwrap();
    let response = caller
        .http()
        .send(Request::get("http://mesh/inference/llm/v1/models").body("").unwrap())
        .await;
    assert_eq!(text(response.unwrap()).await, caller.peer_id().to_string());

    let error = host.accept_a2a("helper", echo_agent()).announce().await.unwrap_err();
    assert!(error.to_string().contains("a2a://helper: add it to allowed_publish"), "{error}");
}

#[tokio::test]
async fn a_card_has_a_tag_and_the_extended_one_stays_on_the_mesh_too() {
    let dev = bare_mesh().await;
    let (caller, host) = two_members(&dev).await;
    let card = |name| json!({"name": name, "signatures": [{}], "supportedInterfaces": [{"url": "http://10.0.0.1/rpc", "protocolBinding": "JSONRPC"}]});
    let app = Router::new()
        .route(CARD_PATH, routing::get(([("cache-control", "max-age=60")], Json(card("public")))))
        .route("/rpc/extendedAgentCard", routing::get(Json(card("extended"))))
        .route(
            "/rpc",
            routing::post(Json(json!({"jsonrpc": "2.0", "id": 1, "result": card("extended")}))),
        );
    host.accept_a2a("agent", app).await.unwrap();
    let (id, http) = (host.peer_id(), caller.http());

    let first = get(&caller, id, CARD_PATH).await.unwrap();
    let tag = first.headers()["etag"].clone();
    assert_eq!((tag.len(), first.headers()["cache-control"].to_str().unwrap()), (34, "max-age=60"));
    let again =
        Request::get(agent_url(id, CARD_PATH)).header("if-none-match", tag).body("").unwrap();
    assert_eq!(http.send(again).await.unwrap().status(), 304);

    let expected = json!({"name": "extended", "supportedInterfaces": [{"url": agent_url(id, "/rpc"), "protocolBinding": "JSONRPC"}]});
    let by_rest: Value =
        text(get(&caller, id, "/rpc/extendedAgentCard").await.unwrap()).await.parse().unwrap();
    let ask = Request::post(agent_url(id, "/rpc"))
        .body(r#"{"jsonrpc":"2.0","id":1,"method":"GetExtendedAgentCard"}"#)
        .unwrap();
    let by_rpc: Value = text(http.send(ask).await.unwrap()).await.parse().unwrap();
    assert_eq!([&by_rest, &by_rpc["result"]], [&expected; 2]);
}
