//! The services that are called by name, and their callers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use axum::{Router, extract::Path, routing::post};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http::Request;
use meshling::{
    Mesh, Outcome,
    a2a::{self, Agent, AgentCard, Job, MemoryStore},
    http::Body,
    json,
    mcp::{self, Functions},
    mesh::{HttpClient, Task, TaskRule},
};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;

const REMEMBERED_CONVERSATIONS: usize = 8192;
const CHUNKS: usize = 16;
const CHUNK: usize = 8 * 1024;
/// Work takes time, so that faults meet calls in flight.
const WORK: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_millis(30);
const PATIENCE: Duration = Duration::from_secs(20);
const RECOVERY: Duration = Duration::from_secs(90);
const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Tool,
    Agent,
    Body,
    ForbiddenTool,
    ForbiddenBody,
}

const KINDS: [Kind; 5] =
    [Kind::Tool, Kind::Agent, Kind::Body, Kind::ForbiddenTool, Kind::ForbiddenBody];

pub(super) async fn provide(mesh: &Mesh, ledger: &Arc<Ledger>) -> Result<()> {
    let ledger = ledger.clone();
    let work = move |number: usize| {
        ledger.ran(number);
        sleep(WORK)
    };
    let (for_tool, for_agent) = (work.clone(), work.clone());
    let tool = async move |arguments: Map<String, Value>, _| {
        for_tool(serde_json::from_value(arguments["number"].clone())?).await;
        Ok(arguments["number"].to_string())
    };
    mesh.serve_mcp("work", Functions::new().tool("work", "", tool)).announce().await?;

    let agent = Agent::new(AgentCard::new("Worker", ""), async move |job: Job| {
        for_agent(job.text().parse()?).await;
        Ok(job.text())
    });
    mesh.accept_a2a("worker", agent.with_store(MemoryStore::new(200, 1024 * 1024)))
        .announce()
        .await?;

    let download = async move |Path(number): Path<usize>| {
        work(number).await;
        let chunk = move |_| async move {
            sleep(WORK).await;
            Ok::<_, Infallible>(Bytes::from(vec![number as u8; CHUNK]))
        };
        axum::body::Body::from_stream(stream::iter(0..CHUNKS).then(chunk))
    };
    mesh.serve_inference("bulk", Router::new().route("/{number}", post(download)))
        .announce()
        .await?;
    Ok(())
}

pub(super) struct Caller {
    mesh: Mesh,
    tools: mcp::Client,
    agent: a2a::Client,
    http: HttpClient,
    ledger: Arc<Ledger>,
    is_revoked: bool,
}

impl Caller {
    pub(super) async fn new(mesh: &Mesh, ledger: &Arc<Ledger>) -> Result<Self> {
        let agent = mesh.agent("a2a://worker").with_timeout(PATIENCE).with_wait_limit(PATIENCE);
        let since = Instant::now();
        let tools = loop {
            match mesh.mcp("mcp://work").await {
                Err(_) if since.elapsed() < RECOVERY => sleep(RETRY).await,
                opened => break opened?,
            }
        };
        Ok(Self {
            mesh: mesh.clone(),
            tools,
            agent,
            http: mesh.http(),
            ledger: ledger.clone(),
            is_revoked: false,
        })
    }

    /// None of these calls may run, though its streams are open and it was allowed before.
    pub(super) async fn call_once_revoked(mut self) -> Result<()> {
        self.is_revoked = true;
        for kind in KINDS {
            ensure!(self.call(kind).await?.is_err(), "a revoked caller was served {kind:?}");
        }
        Ok(())
    }

    pub(super) async fn keep_calling(&self, stop: &CancellationToken) -> Result<()> {
        let repeat = |kind| async move {
            // Each narrowed token is new, and costs both sides a handshake.
            let pause = if matches!(kind, Kind::ForbiddenTool | Kind::ForbiddenBody) {
                PAUSE * 10
            } else {
                PAUSE
            };
            while stop.run_until_cancelled(sleep(pause)).await.is_some() {
                self.call(kind).await?.ok();
            }
            anyhow::Ok(())
        };
        try_join_all(KINDS.map(repeat)).await.map(drop)
    }

    /// Fills the member's memory of which provider has each conversation, so that its growth cannot
    /// pass for a leak, or hide one.
    pub(super) async fn fill_its_memory(&self) -> Result<()> {
        let calls = stream::iter(0..REMEMBERED_CONVERSATIONS).map(|_| self.call(Kind::Agent));
        calls.buffer_unordered(128).try_for_each(|_| std::future::ready(Ok(()))).await
    }

    /// Waits until each kind of call ends as it should.
    pub(super) async fn recovered(&self) -> Result<()> {
        let since = Instant::now();
        for kind in KINDS {
            let expected = if kind.is_allowed() { Ok(()) } else { Err(Outcome::Refused) };
            while let told = self.call(kind).await?
                && told != expected
            {
                ensure!(since.elapsed() < RECOVERY, "no recovery: {kind:?} gives {told:?}");
                sleep(RETRY).await;
            }
        }
        Ok(())
    }

    /// The outer error is a broken promise.
    async fn call(&self, kind: Kind) -> Result<Result<(), Outcome>> {
        let number = self.ledger.open(kind.is_allowed() && !self.is_revoked);
        let told = match kind {
            Kind::Tool => use_tool(&self.tools, number).await?,
            Kind::Agent => match self.agent.send(number.to_string()).await {
                Ok(reply) => Ok(ensure_eq(&reply.text(), number)?),
                Err(error) => Err(error.outcome()),
            },
            Kind::Body => download(&self.http, number, &self.ledger).await?,
            Kind::ForbiddenTool => match self.narrowed()?.mcp("mcp://work").await {
                Ok(tools) => use_tool(&tools, number).await?,
                Err(error) => Err(error.outcome()),
            },
            Kind::ForbiddenBody => download(&self.narrowed()?.http(), number, &self.ledger).await?,
        };
        self.ledger.told(number, told);
        Ok(told)
    }

    /// It may open a stream to the tools, and do nothing that is asked of it here.
    fn narrowed(&self) -> Result<Mesh> {
        Ok(self.mesh.attenuate(
            &Task::new("idle").allow(TaskRule::services(["mcp://work"]).tools(["rest"])),
        )?)
    }
}

impl Kind {
    fn is_allowed(self) -> bool {
        !matches!(self, Self::ForbiddenTool | Self::ForbiddenBody)
    }
}

async fn use_tool(tools: &mcp::Client, number: usize) -> Result<Result<(), Outcome>> {
    Ok(match tools.call("work", json!({"number": number})).timeout(PATIENCE).await {
        Ok(result) => Ok(ensure_eq(&result.text(), number)?),
        Err(error) => Err(error.outcome()),
    })
}

async fn download(
    http: &HttpClient,
    number: usize,
    ledger: &Ledger,
) -> Result<Result<(), Outcome>> {
    let response = match http
        .send(Request::post(format!("http://mesh/inference/bulk/{number}")).body(Body::default())?)
        .await
    {
        Ok(response) if response.status().is_success() => response,
        Ok(response) => return Ok(Err(Outcome::of_status(response.status().as_u16()))),
        Err(error) => return Ok(Err(error.outcome())),
    };
    let Ok(body) = response.into_body().bytes(usize::MAX).await else {
        ledger.note_cut_body();
        return Ok(Err(Outcome::MayHaveRun));
    };
    ensure!(
        body == vec![number as u8; CHUNKS * CHUNK],
        "a body of {} bytes passed as whole",
        body.len()
    );
    Ok(Ok(()))
}

fn ensure_eq(answer: &str, number: usize) -> Result<()> {
    ensure!(answer == number.to_string(), "call {number} was answered with {answer:?}");
    Ok(())
}
