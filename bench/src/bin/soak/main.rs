//! Faults, load and limits, on loopback and under a memory cap. Each argument is a scene to run
//! (`limits`, `load`, `networks`, `replicas` or `faults`), or the seconds that the faults last.

mod faults;
mod level;
mod limits;
mod load;
mod networks;
mod replicas;

use std::{alloc::System, time::Duration};

use anyhow::{Context, Result, ensure};
use cap::Cap;

use crate::level::Level;

const MEMORY_CAP: usize = 1024 * 1024 * 1024;
const SCENES: [&str; 5] = ["limits", "load", "networks", "replicas", "faults"];
const FAULT_SECONDS: u64 = 600;
/// A scene that takes this much longer than planned has hung.
const OVERTIME: Duration = Duration::from_mins(5);

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, MEMORY_CAP);

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().nth(1).is_some_and(|role| role == replicas::replica::ROLE) {
        return replicas::replica::serve().await;
    }
    let (seconds, named): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.parse::<u64>().is_ok());
    ensure!(named.iter().all(|name| SCENES.contains(&name.as_str())), "the scenes are {SCENES:?}");
    let length =
        Duration::from_secs(seconds.last().map_or(Ok(FAULT_SECONDS), |seconds| seconds.parse())?);

    let start = Level::now()?;
    for scene in SCENES
        .into_iter()
        .filter(|scene| named.is_empty() || named.iter().any(|name| name == scene))
    {
        let play = async {
            match scene {
                "limits" => Box::pin(limits::run()).await,
                "load" => Box::pin(load::run()).await,
                "networks" => Box::pin(networks::run()).await,
                "replicas" => Box::pin(replicas::run()).await,
                _ => Box::pin(faults::run(length)).await,
            }
        };
        tokio::time::timeout(length + OVERTIME, play)
            .await
            .context("it hung")
            .flatten()
            .with_context(|| scene)?;
        let end =
            start.regained(Level::LEFTOVER).await.with_context(|| format!("after {scene}"))?;
        println!("{scene}: passed. Before: {start}. After: {end}");
    }
    Ok(())
}
