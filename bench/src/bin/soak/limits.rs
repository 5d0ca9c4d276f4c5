//! Sizes and counts, each tried just past its value. The refusal must be quick, and must name it.

mod direct;
mod log;
mod mesh;
mod transport;

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{sync::broadcast, time::timeout};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// Far less than any timeout that could end the attempt instead, and enough for a busy machine.
const QUICK: Duration = Duration::from_secs(8);

pub(crate) async fn run() -> Result<()> {
    let mut trials = Trials { count: 0, failures: Vec::new(), log: log::follow()? };
    Box::pin(transport::try_all(&mut trials)).await?;
    Box::pin(mesh::try_all(&mut trials)).await?;
    Box::pin(direct::try_all(&mut trials)).await?;
    if !trials.failures.is_empty() {
        bail!("{}", trials.failures.join("\n"));
    }
    println!("limits: {} were refused quickly, and by name", trials.count);
    Ok(())
}

struct Trials {
    count: usize,
    log: broadcast::WeakSender<String>,
    failures: Vec<String>,
}

impl Trials {
    /// `attempt` must fail with a message that has `limit` in it.
    async fn past<T: Debug, E: Into<anyhow::Error>>(
        &mut self,
        what: &str,
        limit: impl ToString,
        attempt: impl IntoFuture<Output = Result<T, E>>,
    ) {
        self.count += 1;
        let failure = match timeout(QUICK, attempt)
            .await
            .map(|ended| ended.map_err(|error| format!("{:#}", error.into())))
        {
            Ok(Err(refusal)) if refusal.contains(&limit.to_string()) => return,
            Ok(Err(refusal)) => {
                format!("the refusal does not name {}: {refusal}", limit.to_string())
            }
            Ok(Ok(result)) => format!("it was not refused: {result:?}"),
            Err(_) => format!("no refusal within {QUICK:?}"),
        };
        self.failures.push(format!("{what}: {failure:.400}"));
    }

    /// `attempt` must cause a line in the log that has `limit` in it. What it returns is held till then.
    async fn logged<T>(
        &mut self,
        what: &str,
        limit: &str,
        attempt: impl Future<Output = Result<T>>,
    ) {
        let log = self.log.upgrade().map(|log| log.subscribe());
        let refusal = async {
            let (mut log, _held) = (log.context("there is no log")?, attempt.await?);
            loop {
                let line = log.recv().await?;
                anyhow::ensure!(!line.contains(limit), line);
            }
        };
        self.past::<(), _>(what, limit, refusal).await;
    }
}

/// A response that is not a success, as an error.
async fn answer<E: Into<anyhow::Error>>(
    response: impl Future<Output = Result<http::Response<meshling::http::Body>, E>>,
) -> Result<()> {
    let (head, body) = response.await.map_err(Into::into)?.into_parts();
    let text = body.bytes(MIB).await?;
    anyhow::ensure!(
        head.status.is_success(),
        "{}: {}",
        head.status,
        String::from_utf8_lossy(&text)
    );
    Ok(())
}

fn filler(length: usize) -> String {
    "x".repeat(length)
}
