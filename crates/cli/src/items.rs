//! `meshling resources` and `meshling prompts`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use meshling::{
    Toolbox, json,
    mcp::{Json, Object},
    toolbox::{Builder, Item, Items},
};

use crate::{
    call,
    listing::{self, Held},
    output::{Output, call_failure, printable, with_patience},
    shutdown,
    sources::{Filters, Options},
    workspace::Workspace,
};

#[derive(clap::Args)]
pub(crate) struct ResourcesArgs {
    /// Read this resource instead of listing them
    #[arg(conflicts_with = "approve")]
    pub(crate) uri: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct PromptsArgs {
    /// Get this prompt instead of listing them
    #[arg(conflicts_with = "approve")]
    pub(crate) name: Option<String>,
    /// Its arguments as a JSON object of strings, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Let a held one back in, if it is still as it was shown. May be repeated
    #[arg(long, value_name = "NAME@DIGEST", requires = "pins")]
    approve: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    sources: Options,
}

#[derive(Clone, Copy)]
enum Wanted {
    Resources,
    Prompts,
}

pub(crate) async fn resources(
    args: ResourcesArgs,
    workspace: &Workspace,
    output: Output,
) -> Result<ExitCode> {
    let Some(uri) = args.uri else {
        return list(Wanted::Resources, args.common, workspace, output).await;
    };
    let toolbox = args.common.toolbox(workspace, Toolbox::builder()).await?;
    let result = fetch(&toolbox, &uri, toolbox.read(&uri)).await?;
    show(&result, "contents", |content| content.read("text"), output)
}

pub(crate) async fn prompts(
    args: PromptsArgs,
    workspace: &Workspace,
    output: Output,
) -> Result<ExitCode> {
    let Some(name) = args.name else {
        return list(Wanted::Prompts, args.common, workspace, output).await;
    };
    let arguments = tokio::task::block_in_place(|| call::arguments(args.arguments))?;
    let toolbox = args.common.toolbox(workspace, Toolbox::builder().only_for(&name)).await?;
    let result = fetch(&toolbox, &name, toolbox.prompt(&name, arguments)).await?;
    let text_of = |message: &Object| {
        let text: String = message.object("content")?.read("text")?;
        Some(format!("{}: {text}", message.read::<String>("role")?))
    };
    show(&result, "messages", text_of, output)
}

impl Common {
    async fn toolbox(&self, workspace: &Workspace, builder: Builder) -> Result<Toolbox> {
        self.sources.open(workspace).await.toolbox(&self.filters, builder)
    }
}

async fn fetch(
    toolbox: &Toolbox,
    name: &str,
    request: impl Future<Output = Result<Json, meshling::toolbox::Error>>,
) -> Result<Json> {
    let result = shutdown::unless_requested(with_patience(name, request)).await;
    toolbox.close().await;
    result?.context("interrupted")?.map_err(|error| call_failure(error.outcome(), error))
}

/// As text if every item of `member` is text, and otherwise as JSON.
fn show(
    result: &Json,
    member: &str,
    text_of: fn(&Object) -> Option<String>,
    output: Output,
) -> Result<ExitCode> {
    let items =
        result.to_object().and_then(|result| result.get(member)?.to_items()).unwrap_or_default();
    let texts: Option<Vec<_>> = items.iter().map(|item| text_of(&item.to_object()?)).collect();
    output.result(result, texts.map_or_else(|| format!("{result:#}"), |texts| texts.join("\n")))?;
    Ok(ExitCode::SUCCESS)
}

async fn list(
    wanted: Wanted,
    common: Common,
    workspace: &Workspace,
    output: Output,
) -> Result<ExitCode> {
    let toolbox = common.toolbox(workspace, Toolbox::builder()).await?;
    let listing = async {
        for name in &common.approve {
            let lists = ask(&toolbox, wanted).await;
            let mut held = lists.iter().flat_map(|(_, list)| &list.held);
            let item = held
                .find(|item| as_held(item).approval() == *name)
                .with_context(|| listing::not_held(name))?;
            toolbox.approve_item(item).await?;
        }
        anyhow::Ok(ask(&toolbox, wanted).await)
    };
    let lists = shutdown::unless_requested(with_patience("the sources", listing)).await;
    toolbox.close().await;
    let lists = lists?.context("interrupted")??;

    let mut failures = Vec::new();
    for failure in lists.iter().flat_map(|(_, list)| &list.failures) {
        if failures.iter().all(|known: &meshling::toolbox::Failure| known.source != failure.source)
        {
            failures.push(failure.clone());
        }
    }
    let held: Vec<_> = lists.iter().flat_map(|(_, list)| &list.held).map(as_held).collect();
    let row = |item: &Item| {
        item.json().to_object().unwrap_or_default().with("source", json!(item.source())).into()
    };
    let json = lists.iter().fold(Object::new(), |json, (member, list)| {
        json.with(member, list.items.iter().map(row).collect::<Json>())
    });
    let shown = lists
        .iter()
        .filter(|(member, _)| *member != "instructions")
        .flat_map(|(_, list)| &list.items);
    let rows: Vec<_> = shown
        .map(|item| [printable(item.name()), item.source().into(), description(item)])
        .collect();
    let has_only_failures = rows.is_empty() && held.is_empty() && !failures.is_empty();
    let (kind, head) = match wanted {
        Wanted::Resources => ("resources", "URI"),
        Wanted::Prompts => ("prompts", "NAME"),
    };
    output.result(
        &listing::json(json, &failures, &held, "item"),
        listing::table(kind, head, rows, &failures, &held),
    )?;
    Ok(if has_only_failures { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Each list, under its member in the JSON.
async fn ask(toolbox: &Toolbox, wanted: Wanted) -> [(&'static str, Items); 2] {
    match wanted {
        Wanted::Resources => {
            [("resources", toolbox.resources().await), ("templates", toolbox.templates().await)]
        }
        Wanted::Prompts => {
            [("prompts", toolbox.prompts().await), ("instructions", toolbox.instructions().await)]
        }
    }
}

/// A prompt's begins with the names of its arguments.
fn description(item: &Item) -> String {
    let arguments = item
        .json()
        .to_object()
        .and_then(|item| item.get("arguments")?.to_items())
        .unwrap_or_default();
    let names: Vec<String> =
        arguments.iter().filter_map(|argument| argument.to_object()?.read("name")).collect();
    if names.is_empty() {
        item.description()
    } else {
        format!("({}) {}", names.join(", "), item.description())
    }
}

fn as_held(item: &Item) -> Held {
    Held { name: item.name().into(), digest: item.digest(), json: item.json() }
}
