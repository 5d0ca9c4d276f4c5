//! The boundaries that the architecture page promises, checked in the sources and the manifests.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo};

/// The crates that all three ways stand on.
const SHARED: [&str; 9] = [
    "a2a-http",
    "atomic-file",
    "carrier",
    "flight",
    "mcp-relay",
    "outcome",
    "tokens",
    "turn",
    "variables",
];
const WORDS_OF_THE_WAYS: [&str; 6] =
    ["agentmesh", "libp2p", "mesh", "relayed", "swarmd", "swarmkit"];

/// Plumbing that is written once: what gives a copy away, and the crate that has the original.
const WRITTEN_ONCE: [(&str, &str); 8] = [
    (".persist(", "atomic-file"),
    (".persist_noclobber(", "atomic-file"),
    ("get(RETRY_AFTER", "carrier"),
    ("fs::rename", "atomic-file"),
    ("env::var(", "variables"),
    ("env::var_os(", "variables"),
    ("reqwest::", "carrier"),
    ("header::RETRY_AFTER", "carrier"),
];

pub(crate) fn check() -> Result<()> {
    let mut faults = Vec::new();
    for folder in fs::read_dir("crates")? {
        let folder = folder?;
        let name = folder.file_name().to_string_lossy().into_owned();
        let manifest = fs::read_to_string(folder.path().join("Cargo.toml"))?;
        for path in files_under(&folder.path().join("src"))? {
            let source = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
            let found = faults_in(&name, &manifest, &source);
            faults.extend(found.iter().map(|fault| format!("\n  {} {fault}", path.display())));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.concat());

    check_one_debug_build()?;
    check_stays_light("meshling-outcome", &[""])?;
    check_stays_light("meshling-webhook", &["biscuit", "libp2p", "tokio"])?;
    for package in ["meshling-connections", "meshling-swarmd", "meshling-toolbox"] {
        check_stays_light(package, &["biscuit", "libp2p"])?;
    }
    Ok(())
}

fn faults_in(crate_name: &str, manifest: &str, source: &str) -> Vec<String> {
    let mut faults = Vec::new();
    if source.contains("doc(hidden)") {
        faults.push("hides a public item: document it, or make it private".into());
    }
    if source.lines().any(|line| line.trim().starts_with("pub use") && line.ends_with("*;")) {
        faults.push("re-exports with a glob: list the items".into());
    }
    let has_tests = source.contains("#[test]") || source.contains("#[tokio::test");
    if has_tests && manifest.contains("\ntest = false") {
        faults.push("has tests that never run: remove `test = false` from its manifest".into());
    }
    for (sign, owner) in WRITTEN_ONCE {
        if crate_name != owner && source.contains(sign) {
            faults.push(format!("has `{sign}`: use meshling-{owner}"));
        }
    }
    if SHARED.contains(&crate_name) {
        let mut words = source.split(|character: char| !character.is_alphanumeric());
        let way = words.find(|word| WORDS_OF_THE_WAYS.contains(&word.to_lowercase().as_str()));
        faults.extend(way.map(|word| format!("is shared by all three ways, yet names `{word}`")));
    }
    faults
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

fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_under(&path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}
