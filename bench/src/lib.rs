//! What the roles in a benchmark share. Each prints a line of JSON when it is ready, and then one
//! figure for each command on stdin. `testdata/peers/python/bench.py` gives the commands.

#[path = "../../testdata/link.rs"]
pub mod link;
#[path = "../../testdata/postgres.rs"]
pub mod postgres;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use meshling::mcp::Client;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

/// A mebibyte.
pub const MIB: usize = 1024 * 1024;

/// One line of stdin.
#[derive(Debug)]
pub struct Command(pub Value);

impl Command {
    /// A member that is text, or else nothing.
    pub fn text(&self, member: &str) -> &str {
        self.0[member].as_str().unwrap_or_default()
    }

    /// A member that must be a number.
    pub fn number(&self, member: &str) -> Result<usize> {
        Ok(self.0[member].as_u64().with_context(|| format!("{member} is missing"))? as usize)
    }

    /// The median of `count` runs, in microseconds, after one that is not timed.
    pub async fn time<F: Future<Output = Result<()>>>(&self, once: impl Fn() -> F) -> Result<f64> {
        once().await?;
        let mut times = Vec::new();
        for _ in 0..self.number("count")? {
            let since = Instant::now();
            once().await?;
            times.push(since.elapsed());
        }
        times.sort();
        Ok(times.get(times.len() / 2).context("count is 0")?.as_secs_f64() * 1e6)
    }
}

/// Prints `ready`, and then answers commands until stdin ends.
pub async fn obey(
    ready: Value,
    mut carry_out: impl AsyncFnMut(Command) -> Result<f64>,
) -> Result<()> {
    println!("{ready}");
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        println!("{}", json!({"ok": true, "value": carry_out(Command(line.parse()?)).await?}));
    }
    Ok(())
}

/// Runs `work` on a worker thread, where a program's handlers run, instead of on the main one.
pub async fn as_task(work: impl Future<Output = Result<f64>> + Send + 'static) -> Result<f64> {
    tokio::spawn(work).await?
}

/// The rate of a transfer that has just ended.
pub fn megabytes_a_second(bytes: usize, since: Instant) -> f64 {
    bytes as f64 / 1e6 / since.elapsed().as_secs_f64()
}

/// The tool call that is timed.
pub async fn add(calc: &Client) -> Result<()> {
    ensure!(calc.call("add", json!({"a": 2, "b": 3})).await?.text() == "5");
    Ok(())
}
