//! The boundaries that the architecture page promises, checked in the sources.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// The crates that all three ways stand on.
const SHARED: [&str; 11] = [
    "a2a-http",
    "atomic-file",
    "carrier",
    "flight",
    "mcp-relay",
    "oauth",
    "outcome",
    "runtime",
    "tokens",
    "turn",
    "variables",
];
const WORDS_OF_THE_WAYS: [&str; 6] = ["hitl", "libp2p", "mesh", "relay_reason", "relayed", "swarm"];
/// It holds Swarmd's keys for a released method, which cannot move.
const DEPRECATED: &str = "crates/a2a-http/src/deprecated.rs";
/// It reads no variable: it only keeps ours from a child process, by their names.
const EXPOSE: &str = "crates/cli/src/expose.rs";

/// Plumbing that is written once: what gives a copy away, and the crate that has the original.
const WRITTEN_ONCE: [(&str, &str); 7] = [
    (".persist(", "atomic-file"),
    (".persist_noclobber(", "atomic-file"),
    ("get(RETRY_AFTER", "carrier"),
    ("fs::rename", "atomic-file"),
    ("env::var", "variables"),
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
            let found = faults_in(&name, &manifest, &path, &source);
            faults.extend(found.iter().map(|fault| format!("\n  {} {fault}", path.display())));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.concat());
    Ok(())
}

fn faults_in(crate_name: &str, manifest: &str, path: &Path, source: &str) -> Vec<String> {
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
        let is_allowed = crate_name == owner || (sign == "env::var" && path == EXPOSE);
        if !is_allowed && source.contains(sign) {
            faults.push(format!("has `{sign}`: use meshling-{owner}"));
        }
    }
    if SHARED.contains(&crate_name) && path != DEPRECATED {
        let text = source.to_lowercase().replace("meshling", "");
        let way = WORDS_OF_THE_WAYS.into_iter().find(|word| text.contains(word));
        faults.extend(way.map(|word| format!("is shared by all three ways, yet names `{word}`")));
    }
    faults
}

pub(crate) fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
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
