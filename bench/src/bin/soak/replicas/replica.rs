//! One replica: this program again, in a process of its own.

use std::{
    process::Stdio,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use meshling::{
    Mesh,
    a2a::{Agent, AgentCard, Answer, Job, PostgresStore},
    http::BoxError,
};
use meshling_dev::DevMesh;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
};

use super::runs::Runs;

pub(crate) const ROLE: &str = "as-a-replica";
pub(super) const SERVICE: &str = "support";
pub(super) const STEP: Duration = Duration::from_millis(250);

pub(super) struct Replica(Child);

impl Replica {
    pub(super) async fn start(dev: &DevMesh, database: &str, runs: Arc<Runs>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(ROLE).env("CONTROL_PLANE", dev.url()).env("TOKEN", dev.bootstrap_token());
        command.env("DATABASE", database).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("it has no stdout")?).lines();
        // It may resume a task before it is ready.
        loop {
            match lines.next_line().await?.context("the replica did not start")? {
                line if line == "ready" => break,
                line => runs.note(&line),
            }
        }
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                runs.note(&line);
            }
        });
        Ok(Self(child))
    }

    pub(super) fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("kill -{name} {}", self.0.id().context("it has ended")?);
        ensure!(std::process::Command::new("sh").args(["-c", &kill]).status()?.success());
        Ok(())
    }

    pub(super) async fn close(mut self) -> Result<()> {
        drop(self.0.stdin.take());
        ensure!(self.0.wait().await?.success(), "a replica did not close cleanly");
        Ok(())
    }
}

/// It closes when its stdin ends.
pub(crate) async fn serve() -> Result<()> {
    let variable = std::env::var;
    let agent =
        Agent::new(AgentCard::new("Support", "Counts."), async |job| count(job, false).await)
            .with_resume(async |job| count(job, true).await)
            .with_shared_store(PostgresStore::connect(&variable("DATABASE")?, SERVICE).await?);
    let mesh = Mesh::builder(variable("CONTROL_PLANE")?).token(variable("TOKEN")?).join().await?;
    mesh.accept_a2a(SERVICE, agent).announce().await?;
    println!("ready");
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    mesh.close().await;
    Ok(())
}

/// A message is a name for this turn, a number of steps, and `ask` if it is to end in a question.
async fn count(job: Job, is_resumed: bool) -> Result<Answer, BoxError> {
    let text = job.text();
    let [turn, steps, ending] = text.split(' ').collect::<Vec<_>>()[..] else {
        return Err("no such order".into());
    };
    let run = rand::random::<u64>();
    let tell = || {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        println!("{turn} {run} {} {is_resumed} {now}", std::process::id());
    };
    tell();
    let done = job.last_checkpoint().and_then(|done| done.as_u64()).unwrap_or(0);
    for step in done + 1..=steps.parse()? {
        tokio::time::sleep(STEP).await;
        tell();
        job.write(format!("{step},"))?;
        job.checkpoint(step).await?;
    }
    Ok(if ending == "ask" { Answer::question("Go on?") } else { "end".into() })
}
