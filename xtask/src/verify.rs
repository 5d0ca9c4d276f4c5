//! Every check that needs only Rust.

use anyhow::{Result, ensure};

use crate::{
    codegen,
    shell::{self, cargo},
};

pub(crate) fn run() -> Result<()> {
    codegen::check()?;
    shell::run(&mut cargo("fmt --all --check"))?;
    shell::run(&mut cargo(
        "clippy --locked --workspace --all-targets --features meshling-bench/fuzz -- --deny warnings",
    ))?;
    shell::run(cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "--deny warnings"))?;
    // A workspace build unites all features, and hides one that does not stand alone.
    for features in [
        "",
        "--features mesh",
        "--features quic",
        "--features swarmd",
        "--features connections",
        "--features postgres",
        "--features toolbox",
        "--features toolbox,mesh",
        "--features toolbox,swarmd",
        "--features toolbox,connections",
        "--features rig",
        "--features otlp",
        "--features otlp,swarmd",
    ] {
        let alone =
            format!("check --locked -p meshling -p meshling-dev --no-default-features {features}");
        shell::run(&mut cargo(&alone))?;
    }
    for package in
        ["meshling-connections", "meshling-swarmd", "meshling-toolbox", "meshling-webhook"]
    {
        check_stays_light(package)?;
    }
    Ok(())
}

/// Someone who picks one of these must not have to compile the mesh.
fn check_stays_light(package: &str) -> Result<()> {
    let tree = cargo(&format!("tree --locked --edges normal --prefix none --package {package}"))
        .output()?;
    let (tree, runtime) =
        (String::from_utf8(tree.stdout)?, (package == "meshling-webhook").then_some("tokio"));
    ensure!(tree.starts_with(package), "cargo tree failed for {package}");
    for heavy in ["libp2p", "biscuit"].into_iter().chain(runtime) {
        ensure!(!tree.lines().any(|line| line.starts_with(heavy)), "{package} depends on {heavy}");
    }
    Ok(())
}
