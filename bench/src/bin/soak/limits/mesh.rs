use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{Json, Router, routing::get};
use futures::future::{join_all, try_join_all};
use http::{Request, StatusCode};
use meshling::{
    Mesh, Toolbox,
    http::{Body, Listening},
    json,
    mcp::Functions,
    mesh::{HttpClient, Ingress, Task, TaskRule, Token, Tuning},
};
use meshling_authz::{Action, Authorizer, Policy};
use meshling_carrier::Http;
use meshling_dev::DevMesh;
use tokio::sync::Semaphore;

use super::{KIB, MIB, Trials, answer, filler};

pub(super) async fn try_all(trials: &mut Trials) -> Result<()> {
    let dev = DevMesh::start().await?;
    let caller = dev.member().tune(|tuning| tuning.transport.max_streams = 2000).join().await?;
    joining(trials, &dev).await?;
    tokens(trials, &caller).await?;
    requests(trials, &dev, &caller).await?;
    providers(trials, &dev, &caller).await?;
    caller.close().await;
    Ok(())
}

async fn joining(trials: &mut Trials, dev: &DevMesh) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |name, length| {
        std::fs::write(folder.path().join(name), filler(length)).map(|()| folder.path().join(name))
    };
    trials
        .past(
            "a token file",
            64 * KIB,
            Mesh::builder(dev.url()).token_file(file("token", 64 * KIB + 1)?).join(),
        )
        .await;
    file("credential.json", MIB + 1)?;
    trials.past("a state file", MIB, dev.member().state_dir(folder.path()).join()).await;
    let wordy =
        Listening::on("127.0.0.1:0", Router::new().fallback(async || filler(8 * MIB + 1))).await?;
    trials
        .past("a control-plane answer", 8 * MIB, Mesh::builder(wordy.url()).token("token").join())
        .await;

    let labels = |count: usize, key: usize, value: usize| {
        let labels = (0..count).map(|number| (format!("{number:0key$}"), filler(value)));
        dev.member().labels(labels.collect::<meshling::mesh::Labels>()).join()
    };
    trials.past("labels", 64, labels(65, 2, 1)).await;
    trials.past("a label's key", 63, labels(1, 64, 1)).await;
    trials.past("a label's value", 255, labels(1, 1, 256)).await;
    Ok(())
}

async fn tokens(trials: &mut Trials, mesh: &Mesh) -> Result<()> {
    let (credential, now) = (mesh.credential(), std::time::SystemTime::now());
    let (token, keys) = (credential.token(), credential.trusted_keys());
    trials
        .past(
            "a token",
            64 * KIB,
            ready(Token::from(vec![0; 64 * KIB + 1]).verify(mesh.peer_id(), keys, now)),
        )
        .await;

    let rule = |entries: usize, length: usize| {
        TaskRule::services((0..entries).map(|number| format!("mcp://{number:0length$}")))
    };
    let task = |rules: usize, rule: TaskRule| {
        (0..rules).fold(Task::new("task"), |task, _| task.allow(rule.clone()))
    };
    let nine = (0..9).try_fold(mesh.clone(), |mesh, _| mesh.attenuate(&task(1, rule(1, 1))));
    trials.past("tasks in a token", 8, ready(nine)).await;
    let long_name = Task::new(filler(129)).allow(rule(1, 1));
    trials.past("a task's name", 128, ready(mesh.attenuate(&long_name))).await;
    trials.past("rules in a task", 16, ready(mesh.attenuate(&task(17, rule(1, 1))))).await;
    trials.past("entries in a rule", 64, ready(mesh.attenuate(&task(1, rule(65, 1))))).await;
    trials.past("a task's size", 4 * KIB, ready(mesh.attenuate(&task(1, rule(64, 56))))).await;

    let decide = |rules: Vec<String>| {
        let request =
            meshling_authz::Request::new(token, mesh.peer_id(), Action::mcp("mcp://calc"));
        ready(Policy::parse(rules).map_err(Into::into).and_then(|policy| {
            anyhow::Ok(Authorizer::new(keys, token, policy).authorize(&request, now)?)
        }))
    };
    trials
        .past(
            "Datalog facts",
            1000,
            decide((0..1001).map(|number| format!("fact({number}) <- true")).collect()),
        )
        .await;
    let chain = (0..101).map(|number| format!("step{}(1) <- step{number}(1)", number + 1));
    trials
        .past("Datalog iterations", 100, decide(chain.chain(["step0(1) <- true".into()]).collect()))
        .await;
    Ok(())
}

async fn requests(trials: &mut Trials, dev: &DevMesh, caller: &Mesh) -> Result<()> {
    let (provider, arrived) = (dev.join().await?, Arc::new(Semaphore::new(0)));
    let arriving = arrived.clone();
    let held = async move || {
        arriving.add_permits(1);
        std::future::pending::<()>().await;
    };
    let card = async || format!(r#"{{"name": "{}"}}"#, filler(MIB));
    let routes = Router::new()
        .route("/held", get(held))
        .route("/.well-known/agent-card.json", get(card))
        .fallback(async || ());
    provider.accept_a2a("agent", routes).announce().await?;
    provider.serve_mcp("idle", Functions::new().tool("rest", "", async |(), _| Ok(()))).await?;
    let idle = caller.mcp_at(provider.peer_id(), "mcp://idle").await?;
    let (http, url) = (caller.http(), HttpClient::url(provider.peer_id(), "a2a://agent")?);
    let send = |request: http::request::Builder, body: Body| {
        let (http, request) = (http.clone(), request.body(body));
        async move { answer(http.send(request?)).await }
    };

    let long = Request::post(&url).header("filler", filler(128 * KIB + 1));
    trials.past("an HTTP head", "128 KiB", send(long, Body::default())).await;
    let many = (0..101).fold(Request::post(&url), |request, number| {
        request.header(format!("filler-{number}"), "x")
    });
    trials.past("HTTP headers", "100 headers", send(many, Body::default())).await;
    trials
        .past(
            "a request by name",
            16 * MIB,
            send(Request::post("http://mesh/a2a/agent"), filler(16 * MIB + 1).into()),
        )
        .await;
    trials.past("a card on a mesh", "1 MiB", caller.agent(provider.peer_id()).card()).await;

    // The MCP stream counts as one.
    let holding =
        try_join_all((0..1023).map(|_| send(Request::get(format!("{url}/held")), Body::default())));
    let one_more = async {
        arrived.acquire_many(1023).await?.forget();
        trials.past("requests in progress", 1024, send(Request::post(&url), Body::default())).await;
        trials.past("tool calls in progress", "limit of 1024", idle.call("rest", ())).await;
        anyhow::Ok(())
    };
    tokio::select! {
        ended = holding => anyhow::bail!("the held requests ended: {ended:?}"),
        tried = one_more => tried?,
    }

    let low = |tuning: &mut Tuning| {
        (tuning.limits.requests_per_second, tuning.limits.ingress_per_second) = (17, 19)
    };
    let strict = dev.member().tune(low).join().await?;
    strict.accept_a2a("agent", Router::new().fallback(async || ())).await?;
    let url = HttpClient::url(strict.peer_id(), "a2a://agent")?;
    trials
        .past(
            "requests a second",
            17,
            try_join_all((0..60).map(|_| send(Request::post(&url), Body::default()))),
        )
        .await;

    trials
        .past(
            "an allow list",
            64,
            ready(Ingress::edge_for((0..65).map(|number| format!("user:{number}")))),
        )
        .await;
    let public = strict
        .accept_a2a("public", Router::new().fallback(async || ()))
        .public(Ingress::passthrough());
    let door = public.await?.public_url().context("there is no public URL")?;
    let visit = |_| async {
        answer(Http::default().send(Request::post(&door).body(Body::default())?)).await
    };
    trials.past("requests from outside", "limit of 19", try_join_all((0..80).map(visit))).await;

    let wordy = dev.join().await?;
    wordy
        .serve_inference("models", Router::new().fallback(async || filler(4 * MIB + 1)))
        .announce()
        .await?;
    let models = Toolbox::builder().source(caller.clone()).build().models();
    let completion = Request::post("/v1/completions").body(json!({"model": "any"}).to_string())?;
    trials
        .past(
            "a list of models",
            4 * MIB,
            answer(async { anyhow::Ok(models.send(completion).await) }),
        )
        .await;
    wordy
        .serve_mcp("wordy", Functions::new().tool("talk", "", async |(), _| Ok(filler(8 * MIB))))
        .await?;
    let tools = caller.mcp_at(wordy.peer_id(), "mcp://wordy").await?;
    trials
        .past("an MCP request", 8 * MIB, tools.call("talk", json!({"text": filler(8 * MIB)})))
        .await;
    trials
        .past("an MCP answer", 8 * MIB, async { tools.call("talk", ()).await?.parse::<String>() })
        .await;
    tokio::join!(provider.close(), strict.close(), wordy.close());
    Ok(())
}

async fn providers(trials: &mut Trials, dev: &DevMesh, caller: &Mesh) -> Result<()> {
    let asked = Arc::new(AtomicUsize::new(0));
    let counting = asked.clone();
    let busy = Router::new()
        .route("/v1/models", get(async || Json(json!({"data": [{"id": "popular"}]}))))
        .fallback(async move || {
            counting.fetch_add(1, Ordering::Relaxed);
            StatusCode::SERVICE_UNAVAILABLE
        });
    let providers = try_join_all((0..101).map(|_| dev.join())).await?;
    for provider in &providers {
        provider.serve_inference("busy", busy.clone()).announce().await?;
        provider.serve_mcp("idle", Functions::new()).announce().await?;
    }
    let found = caller.discover("inference://busy").await?;
    trials.stopped_at("providers from one lookup", 100, found.len());

    let toolbox = Toolbox::builder().source(caller.clone()).build();
    let failures = format!("{:?}", toolbox.catalog().await.failures());
    anyhow::ensure!(failures.contains("no more than 100 providers of mcp"), "{failures}");
    let completion = json!({"model": "popular"}).to_string();
    let refusal = toolbox.models().send(Request::post("/v1/completions").body(completion)?).await;
    anyhow::ensure!(refusal.status() == 503, "{:?}", refusal.into_body().bytes(MIB).await?);
    trials.stopped_at("providers of a completion", 3, asked.load(Ordering::Relaxed));

    let unwelcome =
        caller.attenuate(&Task::new("task").allow(TaskRule::services(["a2a://other"])))?;
    let by_name = async {
        let request = Request::post("http://mesh/inference/busy").body(Body::default())?;
        Ok(unwelcome.http().send(request).await.map(drop)?)
    };
    let refusals = trials.lines_with("refused a request", by_name).await?;
    trials.stopped_at("providers that may refuse a request", 3, refusals);
    join_all(providers.iter().map(Mesh::close)).await;
    Ok(())
}
