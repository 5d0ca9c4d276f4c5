//! The layers of `session`, checked in its imports. The architecture page draws them.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use crate::tidy::files_under;

const SOURCES: &str = "crates/session/src";

/// Lowest first. Layers on one level may not use each other.
const LEVELS: [&[&[&str]]; 7] = [
    &[&[
        "error",
        "headers",
        "keep_alive",
        "limits",
        "metrics",
        "peer",
        "platform",
        "rate",
        "stagger",
        "status",
        "tuning",
    ]],
    &[&["trust", "handshake", "sync"]],
    &[&["routers", "directory"]],
    &[&["providers"]],
    &[&["call"], &["serve"]],
    &[&["layers"]],
    &[&["mesh", "builder"]],
];

pub(crate) fn check() -> Result<()> {
    let root = fs::read_to_string(Path::new(SOURCES).join("lib.rs"))?;
    let mut faults = Vec::new();
    for path in files_under(Path::new(SOURCES))? {
        let top = path.strip_prefix(SOURCES)?.iter().next().context("no file")?.to_string_lossy();
        let module = top.trim_end_matches(".rs");
        if module == "lib" {
            continue;
        }
        let (level, layer) = place_of(module).with_context(|| format!("give {module} a layer"))?;
        let source = fs::read_to_string(&path)?;
        for name in names_from_root(&source) {
            let used = exporter_of(name, &root).unwrap_or(name);
            if place_of(used)
                .is_some_and(|(its_level, its_layer)| its_level >= level && its_layer != layer)
            {
                faults.push(format!("\n  {} uses `{name}`, which is not below it", path.display()));
            }
        }
        if module == "call" && source.contains("meshling_host") {
            faults
                .push(format!("\n  {} uses the host, and not a verified provider", path.display()));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.concat());
    Ok(())
}

fn place_of(module: &str) -> Option<(usize, &'static [&'static str])> {
    LEVELS.iter().enumerate().find_map(|(level, layers)| {
        Some((level, *layers.iter().find(|layer| layer.contains(&module))?))
    })
}

/// The module from which the crate's root re-exports `name`.
fn exporter_of<'a>(name: &str, root: &'a str) -> Option<&'a str> {
    root.split("pub use ").skip(1).find_map(|export| {
        let mut words = export.split(';').next()?.split(|c| !is_in_name(c));
        let module = words.next()?;
        words.any(|word| !word.is_empty() && word == name).then_some(module)
    })
}

/// The first name of each path after `crate::`, in code and not in comments.
fn names_from_root(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for (at, prefix) in source.match_indices("crate::") {
        let line = source[..at].rsplit('\n').next().unwrap_or_default();
        if line.trim_start().starts_with("//") {
            continue;
        }
        let rest = &source[at + prefix.len()..];
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) if index == 0 => names.push(first_name(rest)),
                (1, '{' | ',') => names.push(first_name(&rest[index + 1..])),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    names
}

fn first_name(path: &str) -> &str {
    path.trim_start().split(|c| !is_in_name(c)).next().unwrap_or_default()
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
