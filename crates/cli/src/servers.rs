//! `meshling import`, `add` and `remove`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use meshling::{
    connections::credentials::{HARNESS_FILES, Imported, server_id},
    json,
};
use serde_json::{Map, Value};

use crate::{
    output::{Output, printable, usage},
    workspace::{Workspace, harness_files_here},
};

#[derive(clap::Args)]
pub(crate) struct ImportArgs {
    /// The mcp.json of Claude Code, Claude Desktop, Cursor or VS Code [default: each one in this folder]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct AddArgs {
    /// What its tools' names begin with
    name: String,
    /// Where it answers over HTTP
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    url: Option<String>,
    /// A header for a URL. Write a secret as a reference: 'X-API-Key=${MY_KEY}'. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, conflicts_with = "command")]
    header: Vec<(String, String)>,
    /// A variable for a command. Write a secret as a reference: 'TOKEN=${MY_TOKEN}'. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, conflicts_with = "url")]
    env: Vec<(String, String)>,
    /// The command that starts it, which is run in the workspace's folder
    #[arg(last = true)]
    command: Vec<String>,
}

pub(crate) async fn import(workspace: &Workspace, args: ImportArgs, output: Output) -> Result<()> {
    let files = args.file.map_or_else(harness_files_here, |file| vec![file]);
    ensure!(!files.is_empty(), "this folder has none of {}; name a file", HARNESS_FILES.join(", "));
    let credentials = workspace.open_for_editing().await?;
    let mut all = Imported::default();
    for file in files {
        let imported = credentials.workspace().import(file).await?;
        all.added.extend(imported.added);
        all.notes.extend(imported.notes);
        all.problems.extend(imported.problems);
    }
    let dir = credentials.workspace().dir();
    let mut lines = vec![match all.added.is_empty() {
        true => "Added no server.".into(),
        false => format!("Added {} to the workspace in {}.", all.added.join(", "), dir.display()),
    }];
    lines.extend(all.notes.iter().map(|note| format!("note: {}", printable(note))));
    lines.extend(all.problems.iter().map(|problem| format!("problem: {}", printable(problem))));
    if !all.added.is_empty() {
        let server =
            json!({"command": "meshling", "args": ["mcp", "--workspace", dir.to_string_lossy()]});
        lines.push(format!(
            "Give your harness this in their place, with any variables that they need as its env:\n{}",
            json!({"mcpServers": {"meshling": server}})
        ));
    }
    Ok(output.result(&json!(all), lines.join("\n"))?)
}

pub(crate) async fn add(workspace: &Workspace, args: AddArgs, output: Output) -> Result<()> {
    let (mut entry, member, values) = match args.url {
        Some(url)
            if url.starts_with("${")
                || url
                    .parse::<url::Url>()
                    .is_ok_and(|url| matches!(url.scheme(), "http" | "https")) =>
        {
            (json!({"transport": "http", "endpoint": url}), "headers", args.header)
        }
        Some(_) => return Err(usage("write an http or https URL, or put -- before a command")),
        None => (json!({"transport": "stdio", "command": args.command}), "env", args.env),
    };
    if !values.is_empty() {
        entry[member] = values
            .into_iter()
            .map(|(name, value)| (name, Value::from(value)))
            .collect::<Map<_, _>>()
            .into();
    }
    let id = server_id(&args.name);
    workspace.open_for_editing().await?.workspace().add_server(&id, entry).await?;
    Ok(output.result(&json!({"added": id}), format!("Added {id}. `meshling tools` tries it."))?)
}

pub(crate) async fn remove(workspace: &Workspace, name: &str, output: Output) -> Result<()> {
    let credentials = workspace.open_for_editing().await?;
    let config = credentials.workspace().config();
    let id = if config.server(name).is_ok() { name.into() } else { server_id(name) };
    let credential = config.server(&id)?.credentials_ref.clone();
    credentials.workspace().remove_server(&id).await?;
    let kept = credential
        .map(|name| format!(" Its credential stays; `meshling logout {name}` ends a login."));
    Ok(output
        .result(&json!({"removed": id}), format!("Removed {id}.{}", kept.unwrap_or_default()))?)
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once(['=', ':'])
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write NAME=VALUE")?;
    Ok((name.trim().into(), value.trim_start().into()))
}
