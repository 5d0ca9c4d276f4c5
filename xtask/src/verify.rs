//! Every check that needs only Rust.

use anyhow::Result;

use crate::{
    codegen,
    shell::{self, cargo},
};

pub(crate) fn run() -> Result<()> {
    codegen::check()?;
    shell::run(&mut cargo("fmt --all --check"))?;
    shell::run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))?;
    shell::run(cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "--deny warnings"))?;
    // A workspace build unites all features, and hides one that does not stand alone.
    for features in ["", "--features mesh", "--features quic"] {
        let alone =
            format!("check --locked -p meshling -p meshling-dev --no-default-features {features}");
        shell::run(&mut cargo(&alone))?;
    }
    Ok(())
}
