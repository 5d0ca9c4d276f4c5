//! Traces across hops, and what a collector and Swarmd are sent.
#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use http::{HeaderMap, Request, Response};
use meshling_a2a_http::{Agent, AgentCard, Client, Job, Listening};
use meshling_carrier::{Body, BoxError, HttpService, Step, Turn};
use meshling_dev::{DevMesh, DevSwarmd};
use meshling_mcp_relay::Functions;
use meshling_swarmd::{Credentials, Environment, Swarmd};
use meshling_telemetry::Telemetry;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::Dispatch;
use tracing_subscriber::prelude::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

/// With only one subscriber alive, `tracing` lets a thread that has none switch a span off for all.
static BYSTANDERS: LazyLock<[Dispatch; 2]> =
    LazyLock::new(|| [(); 2].map(|()| tracing_subscriber::registry().into()));

fn inbound() -> Turn {
    LazyLock::force(&BYSTANDERS);
    let mut headers = HeaderMap::new();
    headers.insert("traceparent", format!("00-{TRACE}-{PARENT}-01").parse().unwrap());
    headers.insert("x-correlation-id", "order-7".parse().unwrap());
    Turn::inbound(&headers)
}

fn trace_id() -> String {
    Turn::current().trace_id().unwrap_or_default()
}

/// Asks an agent directly, which asks one through Swarmd, which calls a tool on a mesh. Each of the
/// three adds the trace that it finds itself in.
async fn across_three_ways(turn: Turn) -> Vec<String> {
    let (dev, platform) = (DevMesh::start().await.unwrap(), DevSwarmd::start().await.unwrap());
    let (provider, mesh) = (dev.join().await.unwrap(), dev.join().await.unwrap());
    let tool = Functions::new().tool("trace", "", async |(), _| Ok(trace_id()));
    let _tool = provider.serve_mcp("tracer", tool).await.unwrap();
    let tools = mesh.mcp_at(provider.peer_id(), "mcp://tracer").await.unwrap();
    let back = Agent::new(AgentCard::new("Back", ""), async move |_: Job| {
        Ok(format!("{} {}", trace_id(), tools.call("trace", ()).await?.text()))
    });
    platform.add_agent("back", back).unwrap();
    platform.grant("back").await.unwrap();
    let back = platform.join().unwrap().agent("back");
    let front = Agent::new(AgentCard::new("Front", ""), async move |_: Job| {
        Ok(format!("{} {}", trace_id(), back.send("go").await?.text()))
    });
    let front = Listening::on("127.0.0.1:0", front).await.unwrap();
    let reply = turn.scope(Client::direct(&front.url()).unwrap().send("go")).await.unwrap();
    reply.text().split(' ').map(Into::into).collect()
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, HeaderMap, Value)>>>);

impl Collector {
    /// It is a token endpoint too. `statuses` answer the first batches, and 200 the rest.
    fn service(&self, statuses: &'static [u16]) -> impl HttpService {
        let heard = self.0.clone();
        tower::service_fn(move |request: Request<Body>| {
            let heard = heard.clone();
            async move {
                let (head, body) = request.into_parts();
                let Ok(batch) = serde_json::from_slice(&body.bytes(1 << 24).await?) else {
                    let token = json!({"access_token": "issued", "token_type": "Bearer", "expires_in": 300});
                    return Ok(Response::new(token.to_string().into()));
                };
                let mut heard = heard.lock();
                let status = *statuses.get(heard.len()).unwrap_or(&200);
                heard.push((head.uri.to_string(), head.headers, batch));
                Ok::<_, BoxError>(Response::builder().status(status).body(Body::default())?)
            }
        })
    }

    fn all(&self, [resources, scopes, items]: [&str; 3]) -> Vec<Value> {
        let within = |json: Value, name: &str| json[name].as_array().cloned().unwrap_or_default();
        let batches = self.0.lock().clone().into_iter().map(|(_, _, batch)| batch);
        let scoped = batches
            .flat_map(|batch| within(batch, resources))
            .flat_map(|resource| within(resource, scopes));
        scoped.flat_map(|scope| within(scope, items)).collect()
    }

    fn spans(&self) -> Vec<Value> {
        self.all(["resourceSpans", "scopeSpans", "spans"])
    }

    fn logs(&self) -> Vec<Value> {
        self.all(["resourceLogs", "scopeLogs", "logRecords"])
    }
}

fn attributes(of: &Value) -> BTreeMap<&str, &str> {
    let all = of["attributes"].as_array().unwrap().iter();
    all.filter_map(|pair| Some((pair["key"].as_str()?, pair["value"]["stringValue"].as_str()?)))
        .collect()
}

#[tokio::test]
async fn one_trace_crosses_all_three_ways_with_no_tracer() {
    assert_eq!(across_three_ways(inbound()).await, [TRACE; 3]);
    let minted = across_three_ways(Turn::default()).await;
    assert!(
        minted[0].len() == 32 && minted[0] != TRACE && minted.iter().all(|id| *id == minted[0]),
        "{minted:?}"
    );
}

#[test]
fn only_a_valid_traceparent_is_continued() {
    let zeros = "0".repeat(32);
    for (parent, is_valid) in [
        (format!("00-{TRACE}-{PARENT}-00"), true),
        (format!("01-{TRACE}-{PARENT}-01-more"), true),
        (format!("00-{TRACE}-{PARENT}-01-more"), false),
        (format!("ff-{TRACE}-{PARENT}-01"), false),
        (format!("00-{zeros}-{PARENT}-01"), false),
        (format!("00-{}-{PARENT}-01", TRACE.to_uppercase()), false),
        (format!("00-{TRACE}-{PARENT}-+1"), false),
    ] {
        let turn = Turn::default().with_trace(|name| (name == "traceparent").then_some(&parent));
        assert_eq!(turn.trace_id().as_deref(), is_valid.then_some(TRACE), "{parent}");
    }
}

#[tokio::test]
async fn each_hop_is_the_child_of_the_one_before() {
    let collector = Collector::default();
    let telemetry =
        Telemetry::otlp_through("test", "http://collector.invalid/", collector.service(&[]))
            .unwrap();
    let _installed = tracing_subscriber::registry().with(telemetry.layer()).set_default();
    assert_eq!(across_three_ways(inbound()).await, [TRACE; 3]);
    telemetry.close().await;

    let (spans, mut parent, mut chain) = (collector.spans(), json!(PARENT), Vec::new());
    let steps: Vec<_> =
        spans.iter().filter(|span| span["traceId"] == TRACE && span["kind"] != 1).collect();
    while let Some(span) = steps.iter().find(|span| span["parentSpanId"] == parent) {
        chain.push(span["name"].as_str().unwrap());
        parent = span["spanId"].clone();
    }
    let (asked, answered) = ("managed_agent_interaction", "invocation");
    assert_eq!(chain, [asked, answered, asked, answered, "execute_tool trace", answered]);
    assert!(collector.0.lock().iter().any(|(url, ..)| url == "http://collector.invalid/v1/traces"));
}

/// One step with a prompt in it, and two log records, on a platform that answers with `statuses`.
async fn on_swarmd(switches: &[(&str, &str)], statuses: &'static [u16]) -> (Collector, u64) {
    let collector = Collector::default();
    let environment: Environment =
        switches.iter().map(|(name, value)| (format!("SWARMD_TELEMETRY_{name}"), value)).collect();
    let credentials = Credentials::new("agent-1", "secret")
        .urls("https://api.invalid", "https://auth.invalid/token");
    let swarmd = Swarmd::builder()
        .environment(environment)
        .credentials(credentials)
        .carrier(collector.service(statuses));
    let telemetry = Telemetry::swarmd("desk", &swarmd.build().unwrap()).unwrap();
    let installed = tracing_subscriber::registry().with(telemetry.layer()).set_default();
    let work = Step::Model("m").run(async {
        tracing::info_span!(
            "chat",
            "gen_ai.prompt.0.content" = "private",
            "gen_ai.prompt_size" = "7"
        )
        .in_scope(|| {
            tracing::info!("thinking");
            tracing::warn!("stuck");
            tracing::error!(target: "hyper::client", "left out");
        });
    });
    inbound().with_context_id("talk").with_task_id("job").scope(work).await;
    drop(installed);
    telemetry.close().await;
    (collector, telemetry.dropped())
}

#[tokio::test]
async fn swarmd_is_sent_only_what_is_switched_on_in_its_own_form() {
    assert!(on_swarmd(&[("ENABLED", "no")], &[]).await.0.0.lock().is_empty());

    let (steps, _) = on_swarmd(&[("STEPS", "Yes")], &[]).await;
    let [chat, model] = &steps.spans()[..] else { panic!("{:?}", steps.spans()) };
    assert_eq!((&model["kind"], &model["traceId"]), (&json!("SPAN_KIND_CLIENT"), &json!(TRACE)));
    assert!(model["startTimeUnixNano"].is_string() && steps.logs().is_empty());
    let ids = ["step_kind", "correlation_id", "context_id", "task_id"]
        .map(|name| attributes(model)[&*format!("swarmd.{name}")]);
    assert_eq!(ids, ["reasoning", "order-7", "talk", "job"]);
    assert!(
        !chat.to_string().contains("private")
            && attributes(chat).contains_key("gen_ai.prompt_size")
    );
    let (url, headers, batch) = steps.0.lock()[0].clone();
    assert_eq!(
        (&*url, headers["authorization"].to_str().unwrap()),
        ("https://api.invalid/telemetry/v1/traces", "Bearer issued")
    );
    let resource = attributes(&batch["resourceSpans"][0]["resource"]);
    assert_eq!((resource["service.name"], resource["swarmd.agent_id"]), ("desk", "agent-1"));

    let (content, _) = on_swarmd(&[("STEPS", "1"), ("REASONING", "ON")], &[]).await;
    assert_eq!(attributes(&content.spans()[0])["gen_ai.prompt.0.content"], "private");

    let (logs, _) = on_swarmd(
        &[("ENABLED", "true"), ("LEVEL", "warning"), ("BASE_URL", "https://logs.invalid")],
        &[],
    )
    .await;
    let [stuck] = &logs.logs()[..] else { panic!("{:?}", logs.logs()) };
    assert_eq!(
        (&stuck["body"]["stringValue"], attributes(stuck)["swarmd.task_id"]),
        (&json!("stuck"), "job")
    );
    assert_eq!(logs.0.lock()[0].0, "https://logs.invalid/telemetry/v1/logs");
}

#[tokio::test]
async fn a_batch_is_repeated_once_after_a_401_and_otherwise_dropped_and_counted() {
    for (statuses, posts, dropped) in [(&[401][..], 2, 0), (&[401, 401], 2, 2), (&[503], 1, 2)] {
        let (collector, counted) = on_swarmd(&[("STEPS", "1")], statuses).await;
        assert_eq!((collector.0.lock().len(), counted), (posts, dropped), "{statuses:?}");
    }
}
