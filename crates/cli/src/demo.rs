//! `meshling demo`: the whole product in a few steps, on real sockets.

mod toolbox;

use std::time::Instant;

use anyhow::{Context, Result, bail};
use meshling::{
    Outcome, json,
    mesh::{Task, TaskRule},
};
use meshling_dev::{DevMesh, echo_agent};
use serde_json::Value;

use crate::output::Output;

pub(crate) async fn run(output: Output) -> Result<()> {
    let mut story = Story { output, steps: Vec::new(), since: Instant::now() };

    let dev = DevMesh::start().await?;
    let router = dev.router_addresses().concat();
    story
        .tell("Started a mesh on loopback", [("control plane", dev.url()), ("router", &router)])?;

    let (asker, helper) =
        tokio::try_join!(dev.member().join(), dev.member().labels([("region", "us")]).join())?;
    let (asker_id, helper_id) = (asker.peer_id().to_string(), helper.peer_id().to_string());
    story.tell(
        "Enrolled two agents, which joined with no open port",
        [("asker", &asker_id), ("helper", &helper_id)],
    )?;

    let provider =
        asker.discover("mcp://calc").await?.pop().context("nobody has announced mcp://calc")?;
    story.tell("The asker discovered mcp://calc", [("provider", &provider.id().to_string())])?;

    let calc = asker.mcp("mcp://calc").await?;
    let tools: Vec<_> = calc.tools().await?.into_iter().map(|tool| tool.name).collect();
    story.tell(
        "It dialed through the router, and each side verified the other",
        [("tools", &tools.join(", "))],
    )?;

    let sum = calc.call("add", json!({"a": 2, "b": 3})).await?;
    story.tell("It called a tool", [("add(2, 3)", &sum.text())])?;

    helper.accept_a2a("agent", echo_agent()).await?;
    let reply = asker.agent(helper.peer_id()).send("hello").await?;
    story
        .tell("It sent the helper an A2A message", [("sent", "hello"), ("reply", &reply.text())])?;

    let narrowed = asker.attenuate(
        &Task::new("only add").allow(TaskRule::services(["mcp://calc"]).tools(["add"])),
    )?;
    match narrowed.mcp("mcp://calc").await?.call("echo", json!({"message": "hi"})).await {
        Err(error) if error.outcome() == Outcome::Refused => {
            story.tell(
                "With a token narrowed to `add`, the provider refused `echo`",
                [("reason", &error.to_string())],
            )?;
        }
        other => bail!("the narrowed token was not refused: {other:?}"),
    }

    match asker.requiring([("region", "eu")]).agent(helper.peer_id()).send("for Europe only").await
    {
        Err(error) if error.outcome() == Outcome::NeverSent => {
            story.tell(
                "Requiring region=eu, the asker refused the helper, and sent nothing",
                [("reason", &error.to_string())],
            )?;
        }
        other => bail!("the missing label was not noticed: {other:?}"),
    }

    toolbox::show(&mut story, asker).await?;
    helper.close().await;
    Ok(output.result(
        &json!({"steps": story.steps}),
        "To keep a mesh running for your own program: meshling dev mesh",
    )?)
}

struct Story {
    output: Output,
    steps: Vec<Value>,
    since: Instant,
}

impl Story {
    /// Reports what has happened since the last step, and how long it took.
    fn tell<const N: usize>(&mut self, step: &str, details: [(&str, &str); N]) -> Result<()> {
        let milliseconds = self.since.elapsed().as_secs_f64() * 1000.0;
        let lines: String =
            details.iter().map(|(name, value)| format!("   {name:<14} {value}\n")).collect();
        self.output
            .narrate(format!("{}. {step} ({milliseconds:.1} ms)\n{lines}", self.steps.len() + 1))?;
        let details: serde_json::Map<_, _> =
            details.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.steps.push(json!({"step": step, "milliseconds": milliseconds, "details": details}));
        self.since = Instant::now();
        Ok(())
    }
}
