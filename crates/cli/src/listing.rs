//! What the lists of tools, prompts and resources have in common.

use meshling::{
    json,
    mcp::{Json, Object},
    toolbox::Failure,
};
use serde_json::Value;

use crate::output::printable;

const DESCRIPTION_WIDTH: usize = 72;

/// Something that has changed since it was pinned.
pub(crate) struct Held {
    pub(crate) name: String,
    pub(crate) digest: String,
    pub(crate) json: Json,
}

impl Held {
    /// With the digest, so that what is approved is what was read.
    pub(crate) fn approval(&self) -> String {
        format!("{}@{}", self.name, &self.digest[..32])
    }
}

pub(crate) fn not_held(name: &str) -> String {
    format!("{name:?} is not held; run this without --approve to see what is")
}

/// `lists` with the failures, and with each held one under the member `kind`.
pub(crate) fn json(lists: Object, failures: &[Failure], held: &[Held], kind: &str) -> Json {
    let failures = failures
        .iter()
        .map(|failure| json!({"source": failure.source, "error": failure.error.to_string()}));
    let mut json = lists.with("failures", failures.collect::<Value>());
    if !held.is_empty() {
        let row = |held: &Held| {
            Object::new()
                .with("approve", json!(held.approval()))
                .with(kind, held.json.clone())
                .into()
        };
        json.set("held", held.iter().map(row).collect::<Json>());
    }
    json.into()
}

/// Each row is a name, a source and a description.
pub(crate) fn table(
    kind: &str,
    head: &str,
    rows: Vec<[String; 3]>,
    failures: &[Failure],
    held: &[Held],
) -> String {
    let cells =
        rows.into_iter().map(|[name, source, text]| [name, printable(&source), gist(&text)]);
    let head = [head, "SOURCE", "DESCRIPTION"].map(String::from);
    let rows: Vec<[String; 3]> = std::iter::once(head).chain(cells).collect();
    let [names, sources] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    // A width past this would panic.
    let [names, sources] = [names, sources].map(|width| width.min(u16::MAX.into()));
    let line = |[name, source, text]: &[String; 3]| {
        format!("{name:names$}  {source:sources$}  {text}").trim_end().to_owned()
    };
    let mut lines: Vec<_> =
        if rows.len() == 1 { vec![format!("No {kind}.")] } else { rows.iter().map(line).collect() };

    lines.extend(
        failures.iter().map(|failure| format!("failed: {}", printable(&failure.to_string()))),
    );
    lines.extend(held.iter().map(|held| {
        let [name, approval, now] =
            [&*held.name, &held.approval(), held.json.as_str()].map(printable);
        format!(
            "held: {name} has changed. To accept it as below, add --approve {approval}\n  {now}"
        )
    }));
    lines.join("\n")
}

/// The start of a description's first line.
fn gist(description: &str) -> String {
    let line = printable(description.trim().lines().next().unwrap_or_default());
    match line.char_indices().nth(DESCRIPTION_WIDTH) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
