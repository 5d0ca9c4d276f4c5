//! Three tools with which a model searches the catalogue, in place of being given all of it.

use std::cmp::Reverse;

use meshling_mcp_relay::{Json, Object, ToolResult};
use serde_json::{Value, json};

use super::take_call;
use crate::{Catalog, Entry, Error, Toolbox, group::Kind};

const FIND: &str = "find_tools";
const DESCRIBE: &str = "describe_tool";
const CALL: &str = "call_tool";
const USUAL_ROWS: usize = 20;
const MAX_ROWS: usize = 200;
/// The characters of a description that a row has.
const GIST: usize = 200;

pub(super) enum Lookup {
    Answer(ToolResult),
    /// The tool that is meant, and its arguments.
    Call(String, Json),
}

/// The local functions, and the three if there is anything else. Each comes with its name.
pub(super) fn listed(catalog: &Catalog) -> Vec<(String, Json)> {
    let local = catalog
        .entries()
        .filter(|entry| is_local(entry) && ![FIND, DESCRIBE, CALL].contains(&entry.name()));
    let mut tools: Vec<_> = local.map(|entry| (entry.name().into(), entry.json())).collect();
    if !catalog.entries().all(is_local) {
        tools.extend(definitions().map(|(name, tool)| (name.into(), tool.into())));
    }
    tools
}

fn is_local(entry: &Entry) -> bool {
    matches!(entry.0.live.group.kind, Kind::Functions(_))
}

fn definitions() -> [(&'static str, Value); 3] {
    let tool = |name, description: &str, properties: Value, required: &[&str]| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let hints = json!({"readOnlyHint": name != CALL});
        (
            name,
            json!({"name": name, "description": description, "inputSchema": schema, "annotations": hints}),
        )
    };
    let name = json!({"type": "string", "description": "The tool's name, as find_tools gave it"});
    let search = json!({
        "query": {"type": "string", "description": "Words to look for in names and descriptions. Without any, all tools are listed"},
        "limit": {"type": "integer", "description": format!("The most tools to give, {USUAL_ROWS} unless set")},
        "offset": {"type": "integer", "description": "How many tools to skip"},
    });
    let call = json!({"name": name, "arguments": {"type": "object", "description": "The tool's arguments"}});
    [
        tool(
            FIND,
            "Searches the many other tools and agents that you can use. Describe one before you call it.",
            search,
            &[],
        ),
        tool(
            DESCRIBE,
            "Gives a tool's whole definition, and its server's instructions.",
            json!({"name": name}),
            &["name"],
        ),
        tool(CALL, "Calls a tool that find_tools listed.", call, &["name"]),
    ]
}

/// A tool that is not listed can still be called by its name.
pub(super) async fn look_up(toolbox: &Toolbox, name: &str, arguments: &Json) -> Lookup {
    let mut given = arguments.to_object().unwrap_or_default();
    Lookup::Answer(match name {
        FIND => ToolResult::success(find(&toolbox.catalog().await, &given)),
        DESCRIBE => {
            let described =
                describe(toolbox, &given.read::<String>("name").unwrap_or_default()).await;
            described.map_or_else(ToolResult::failure, ToolResult::success)
        }
        CALL => match take_call(&mut given) {
            Some((name, arguments)) => return Lookup::Call(name, arguments),
            None => ToolResult::failure("give the tool's name, and arguments that are an object"),
        },
        _ => return Lookup::Call(name.into(), arguments.clone()),
    })
}

fn find(catalog: &Catalog, asked: &Object) -> Value {
    let query = asked.read::<String>("query").unwrap_or_default().to_lowercase();
    let words: Vec<_> =
        query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    // A word in the name counts for more than one in the description.
    let score = |entry: &Entry| -> usize {
        let name = entry.name().to_lowercase();
        let description = entry.description().to_lowercase();
        words
            .iter()
            .map(|word| {
                2 * usize::from(name.contains(word)) + usize::from(description.contains(word))
            })
            .sum()
    };
    let scored =
        catalog.entries().filter(|entry| !is_local(entry)).map(|entry| (score(entry), entry));
    let mut found: Vec<_> = scored.filter(|&(score, _)| score > 0 || words.is_empty()).collect();
    found.sort_by_key(|&(score, _)| Reverse(score));
    let limit = asked.read("limit").filter(|&limit| limit > 0).unwrap_or(USUAL_ROWS).min(MAX_ROWS);
    let rows = found.iter().skip(asked.read("offset").unwrap_or(0)).take(limit).map(|(_, entry)| {
        json!({"name": entry.name(), "description": entry.description().chars().take(GIST).collect::<String>()})
    });
    let mut result = json!({"total": found.len(), "tools": rows.collect::<Value>()});
    if !catalog.failures().is_empty() {
        result["unavailable"] = catalog.failures().iter().map(|failure| &*failure.source).collect();
    }
    result
}

async fn describe(toolbox: &Toolbox, name: &str) -> Result<Json, Error> {
    let entry = toolbox.find(name).await?;
    let mut described = entry.json().to_object().unwrap_or_default();
    if let Ok(server) = toolbox.open(&entry.0.live).await
        && let Some(instructions) =
            toolbox.instructions_of(&[server], Vec::new()).await.items.first()
    {
        described.set("serverInstructions", json!(instructions.description()));
    }
    Ok(described.into())
}
