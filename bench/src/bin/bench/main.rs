//! Each role in a benchmark but the member's.

mod authz;
mod bare;
mod direct;
mod far;
mod platform;
mod upstream;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("platform") => platform::run().await,
        Some("bare") => bare::run().await,
        Some("tcp") => far::run_plain_tcp().await,
        Some("direct") => direct::run().await,
        Some("upstream") => upstream::on_stdio(),
        _ => bail!("run `cargo xtask bench`"),
    }
}
