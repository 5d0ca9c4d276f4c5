//! What each package makes its users compile.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

pub(crate) fn check() -> Result<()> {
    check_one_debug_build()?;
    check_stays_light("meshling-outcome", &[""])?;
    check_stays_light("meshling-webhook", &["biscuit", "libp2p", "tokio"])?;
    for package in ["meshling-connections", "meshling-swarmd", "meshling-toolbox"] {
        check_stays_light(package, &["biscuit", "libp2p"])?;
    }
    Ok(())
}

/// The demo and the tests share their build only while they turn on the same features.
fn check_one_debug_build() -> Result<()> {
    let resolved = |edges: &str| {
        let mut tree = cargo(&format!("tree --locked --workspace --prefix none --edges {edges}"));
        let tree = shell::output(tree.args(["--format", "{p} {f}"]))?;
        anyhow::Ok(tree.lines().map(|line| line.replace(" (*)", "")).collect::<BTreeSet<_>>())
    };
    let (for_tests, for_programs) = (resolved("normal,build,dev")?, resolved("normal,build")?);
    let extra: Vec<_> = for_tests.difference(&for_programs).collect();
    ensure!(extra.is_empty(), "only tests get these, so add them to testdata/features: {extra:?}");
    Ok(())
}

/// Someone who picks `package` must not have to compile one whose name starts with any of `heavy`.
fn check_stays_light(package: &str, heavy: &[&str]) -> Result<()> {
    let arguments = format!("tree --locked --edges normal --prefix none --package {package}");
    for dependency in shell::output(&mut cargo(&arguments))?.lines().skip(1) {
        let is_heavy = heavy.iter().any(|start| dependency.starts_with(start));
        ensure!(!is_heavy, "{package} depends on {dependency}");
    }
    Ok(())
}
