//! `meshling tools`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use meshling::{
    Toolbox, json,
    mcp::{Json, Object},
    toolbox::{Catalog, Entry},
};

use crate::{
    listing::{self, Held},
    output::{Output, with_patience},
    shutdown,
    sources::{Filters, Options},
    workspace::Workspace,
};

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

    let held: Vec<_> = catalog.held().iter().map(as_held).collect();
    let tools = Object::new().with("tools", catalog.entries().map(row).collect::<Json>());
    let cells =
        |entry: &Entry| [entry.name(), entry.source(), entry.description()].map(String::from);
    output.result(
        &listing::json(tools, catalog.failures(), &held, "tool"),
        listing::table(
            "tools",
            "NAME",
            catalog.entries().map(cells).collect(),
            catalog.failures(),
            &held,
        ),
    )?;
    Ok(if catalog.has_only_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn list(toolbox: &Toolbox, approved: &[String]) -> Result<Catalog> {
    let mut catalog = with_patience("the sources", toolbox.catalog()).await;
    for name in approved {
        let held = catalog.held().iter().find(|entry| as_held(entry).approval() == *name);
        catalog = toolbox.approve(held.with_context(|| listing::not_held(name))?).await?;
    }
    Ok(catalog)
}

fn as_held(entry: &Entry) -> Held {
    Held { name: entry.name().into(), digest: entry.digest(), json: entry.json() }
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
