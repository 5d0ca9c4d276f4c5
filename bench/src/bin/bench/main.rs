//! Each role in a benchmark but the member's.

mod authz;
mod bare;
mod direct;
mod far;
mod platform;
mod tasks;
mod upstream;

use anyhow::{Result, bail};
use meshling::json;
use meshling_bench::obey;

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("platform") => platform::run().await,
        Some("bare") => bare::run().await,
        Some("tcp") => far::run_plain_tcp().await,
        Some("direct") => direct::run().await,
        Some("database") => tasks::run_database().await,
        Some("agent") => tasks::run_agent().await,
        Some("callers") => {
            obey(json!({"role": "callers"}), async |command| tasks::load(&command).await).await
        }
        Some("upstream") => upstream::on_stdio(),
        _ => bail!("run `cargo xtask bench`"),
    }
}
