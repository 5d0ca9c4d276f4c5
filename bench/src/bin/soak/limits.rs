//! Limits, each tried just past its value. The refusal must be quick, and must name it.

mod direct;
mod log;
mod mesh;
mod search;
mod times;
mod transport;

use std::{fmt::Debug, iter, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::timeout,
};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// Far less than any timeout that could end the attempt instead, and enough for a busy machine.
const QUICK: Duration = Duration::from_secs(8);

pub(crate) async fn run() -> Result<()> {
    let mut trials = Trials { count: 0, failures: Vec::new(), log: log::follow()? };
    Box::pin(transport::try_all(&mut trials)).await?;
    Box::pin(mesh::try_all(&mut trials)).await?;
    Box::pin(search::try_all(&mut trials)).await?;
    Box::pin(direct::try_all(&mut trials)).await?;
    Box::pin(times::try_all(&mut trials)).await?;
    if !trials.failures.is_empty() {
        bail!("{}", trials.failures.join("\n"));
    }
    println!("limits: {} held", trials.count);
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
        self.note(refusal(what, &limit.to_string(), QUICK, attempt).await);
    }

    /// For a limit that cuts work short instead of refusing it: more was on offer than `limit`.
    fn stopped_at(&mut self, what: &str, limit: usize, reached: usize) {
        let is_kept = reached == limit;
        self.note(is_kept.then_some(()).ok_or(format!("{what}: {reached}, not {limit}")));
    }

    /// How many lines with `words` in them are logged during `attempt`.
    async fn lines_with(
        &self,
        words: &str,
        attempt: impl Future<Output = Result<()>>,
    ) -> Result<usize> {
        let mut log = self.log.upgrade().context("there is no log")?.subscribe();
        attempt.await?;
        Ok(iter::from_fn(|| log.try_recv().ok()).filter(|line| names(line, words)).count())
    }

    fn note(&mut self, tried: Result<(), String>) {
        self.count += 1;
        self.failures.extend(tried.err());
    }

    /// `attempt` must cause a line in the log that has `limit` in it. What it returns is held till then.
    async fn logged<T>(
        &mut self,
        what: &str,
        limit: &str,
        attempt: impl Future<Output = Result<T>>,
    ) {
        let log = self.log.upgrade().map(|log| log.subscribe());
        let refused = async {
            let (mut log, _held) = (log.context("there is no log")?, attempt.await?);
            loop {
                let line = match log.recv().await {
                    Err(RecvError::Lagged(_)) => continue,
                    line => line?,
                };
                anyhow::ensure!(!names(&line, limit), line);
            }
        };
        self.past::<(), _>(what, limit, refused).await;
    }
}

async fn refusal<T: Debug, E: Into<anyhow::Error>>(
    what: &str,
    limit: &str,
    patience: Duration,
    attempt: impl IntoFuture<Output = Result<T, E>>,
) -> Result<(), String> {
    let ended = timeout(patience, attempt).await;
    let failure = match ended.map(|ended| ended.map_err(|error| format!("{:#}", error.into()))) {
        Ok(Err(refusal)) if names(&refusal, limit) => return Ok(()),
        Ok(Err(refusal)) => format!("the refusal does not name {limit}: {refusal}"),
        Ok(Ok(result)) => format!("it was not refused: {result:?}"),
        Err(_) => format!("no refusal within {patience:?}"),
    };
    Err(format!("{what}: {failure:.400}"))
}

/// In whole words, so that a port or a peer ID cannot pass for a limit.
fn names(text: &str, limit: &str) -> bool {
    let words = |text: &str| format!(" {} ", text.replace(|c: char| !c.is_alphanumeric(), " "));
    words(text).contains(&words(limit))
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
