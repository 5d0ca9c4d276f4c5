//! `meshling call`.

use std::{io::Read, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use meshling::{
    Outcome, Toolbox, json,
    mcp::{self, Progress, ToolResult},
    toolbox::{self, Error},
};
use serde_json::Value;

use crate::{
    output::{Output, call_failure, printable, usage, with_patience},
    shutdown,
    sources::{Filters, Options, Sources},
    token,
    workspace::Workspace,
};

const MAX_ARGUMENTS: u64 = 16 * 1024 * 1024;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name from `meshling tools`, or mcp://SERVICE/TOOL
    name: String,
    /// The arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// How long to wait for the result [default: 30m; 10m for an agent; 2m in the workspace]
    #[arg(long, value_name = "DURATION", value_parser = token::lifetime)]
    timeout: Option<Duration>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    sources: Options,
}

pub(crate) async fn run(args: Args, workspace: &Workspace, output: Output) -> Result<ExitCode> {
    let arguments = tokio::task::block_in_place(|| arguments(args.arguments))?;
    let sources = args.sources.open(workspace).await;
    let call = async {
        match args.name.strip_prefix("mcp://") {
            Some(_) if args.filters.are_set() => {
                Err(usage("filters and pins need a name from `meshling tools`"))
            }
            Some(path) => on_mesh(&sources, path, arguments, args.timeout).await,
            None => {
                let toolbox = sources.toolbox(&args.filters, Toolbox::builder())?;
                by_name(&toolbox, &args.name, arguments, args.timeout).await
            }
        }
    };
    let result = shutdown::unless_requested(with_patience(&args.name, call)).await;
    sources.close().await;
    let result = result?
        .ok_or_else(|| call_failure(Outcome::MayHaveRun, "interrupted; the call may have run"))??;

    let json = json!(result);
    let is_all_text = json["content"]
        .as_array()
        .is_some_and(|all| !all.is_empty() && all.len() == result.texts().count());
    output.result(&json, if is_all_text { result.text() } else { format!("{json:#}") })?;
    Ok(if result.is_error() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn by_name(
    toolbox: &Toolbox,
    name: &str,
    arguments: Value,
    limit: Option<Duration>,
) -> Result<ToolResult> {
    match limit
        .into_iter()
        .fold(toolbox.call(name, arguments), toolbox::Call::timeout)
        .on_progress(show)
        .await
    {
        Ok(result) => Ok(result),
        Err(error @ Error::Unknown { .. }) => {
            let catalog = toolbox.catalog().await;
            let failures: String =
                catalog.failures().iter().map(|failure| format!("\n  failed: {failure}")).collect();
            if failures.is_empty() {
                bail!(error);
            }
            bail!(
                "the call was not sent: some sources are failing, and among the rest {error}{failures}"
            )
        }
        Err(error) => Err(call_failure(error.outcome(), error)),
    }
}

/// It needs no catalog, so it also works with a token that is good for this one tool.
async fn on_mesh(
    sources: &Sources,
    path: &str,
    arguments: Value,
    limit: Option<Duration>,
) -> Result<ToolResult> {
    let (service, tool) =
        path.split_once('/').ok_or_else(|| usage("name the tool too: mcp://SERVICE/TOOL"))?;
    let tools = sources.in_time(sources.joined().await?.mcp(service)).await?;
    let result = limit
        .into_iter()
        .fold(tools.call(tool, arguments), mcp::Call::timeout)
        .on_progress(show)
        .await;
    result.map_err(|error| call_failure(error.outcome(), error))
}

fn arguments(mut text: String) -> Result<Value> {
    if text == "-" {
        text.clear();
        let read = std::io::stdin().take(MAX_ARGUMENTS + 1).read_to_string(&mut text);
        if read.context("could not read the arguments as UTF-8 text")? as u64 > MAX_ARGUMENTS {
            return Err(usage(format!(
                "the arguments are over the limit of {MAX_ARGUMENTS} bytes"
            )));
        }
    }
    let wrong = |reason: String| {
        usage(format!(r#"the arguments must be a JSON object, such as '{{"a": 2}}'{reason}"#))
    };
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(wrong(String::new())),
        Err(error) => Err(wrong(format!(": {error}"))),
    }
}

fn show(Progress { done, total, message, .. }: Progress) {
    let total = total.map(|total| format!("/{total}")).unwrap_or_default();
    eprintln!("[{done}{total}] {}", printable(&message.unwrap_or_default()));
}
