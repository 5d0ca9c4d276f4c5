//! `meshling tools`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use meshling::{
    Toolbox, json,
    mcp::{Json, Object},
    toolbox::{Catalog, Entry},
};
use serde_json::Value;

use crate::{
    output::{Output, printable, with_patience},
    shutdown,
    sources::{Filters, Options},
    workspace::Workspace,
};

const DESCRIPTION_WIDTH: usize = 72;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Let a held tool back in, if it is still as it was shown. May be repeated
    #[arg(long, value_name = "NAME@DIGEST", requires = "pins")]
    approve: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    sources: Options,
}

pub(crate) async fn run(args: Args, workspace: &Workspace, output: Output) -> Result<ExitCode> {
    let toolbox = args.sources.open(workspace).await.toolbox(&args.filters, Toolbox::builder())?;
    let catalog = shutdown::unless_requested(list(&toolbox, &args.approve)).await;
    toolbox.close().await;
    let catalog = catalog?.context("interrupted")??;

    let failures = catalog.failures().iter();
    let failures = failures
        .map(|failure| json!({"source": failure.source, "error": failure.error.to_string()}));
    let mut json = Object::new()
        .with("tools", catalog.entries().map(row).collect::<Json>())
        .with("failures", failures.collect::<Value>());
    if !catalog.held().is_empty() {
        let held = |entry: &Entry| {
            Object::new().with("approve", json!(approval(entry))).with("tool", entry.json())
        };
        json.set("held", catalog.held().iter().map(held).map(Json::from).collect::<Json>());
    }
    output.result(&Json::from(json), table(&catalog))?;
    Ok(if catalog.has_only_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn list(toolbox: &Toolbox, approved: &[String]) -> Result<Catalog> {
    let mut catalog = with_patience("the sources", toolbox.catalog()).await;
    for name in approved {
        let held = catalog.held().iter().find(|entry| approval(entry) == *name);
        catalog = toolbox
            .approve(held.with_context(|| {
                format!("{name:?} is not held; run this without --approve to see what is")
            })?)
            .await?;
    }
    Ok(catalog)
}

/// With the digest, so that what is approved is what was read.
fn approval(entry: &Entry) -> String {
    format!("{}@{}", entry.name(), &entry.digest()[..32])
}

fn row(entry: &Entry) -> Json {
    let schema = entry.json().to_object().and_then(|mut tool| tool.remove("inputSchema"));
    Object::new()
        .with("name", json!(entry.name()))
        .with("description", json!(entry.description()))
        .with("input_schema", schema.unwrap_or_else(|| json!({}).into()))
        .with("source", json!(entry.source()))
        .into()
}

fn table(catalog: &Catalog) -> String {
    let cells =
        |entry: &Entry| [entry.name().into(), printable(entry.source()), gist(entry.description())];
    let head = ["NAME", "SOURCE", "DESCRIPTION"].map(String::from);
    let rows: Vec<[String; 3]> =
        std::iter::once(head).chain(catalog.entries().map(cells)).collect();
    let [names, sources] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |[name, source, text]: &[String; 3]| {
        format!("{name:names$}  {source:sources$}  {text}").trim_end().to_owned()
    };
    let mut lines: Vec<_> =
        if rows.len() == 1 { vec!["No tools.".into()] } else { rows.iter().map(line).collect() };

    lines.extend(
        catalog
            .failures()
            .iter()
            .map(|failure| format!("failed: {}", printable(&failure.to_string()))),
    );
    lines.extend(catalog.held().iter().map(|entry| {
        let (name, now) = (entry.name(), printable(entry.json().as_str()));
        format!(
            "held: {name} has changed. To accept it as below, add --approve {}\n  {now}",
            approval(entry)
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
