//! The toolbox's own instructions, which are made of its servers'.

use meshling_carrier::Outcome;
use meshling_mcp_relay as mcp;

use crate::{Error, Failure, Item, Toolbox};

pub(super) async fn for_harness(toolbox: &Toolbox) -> Option<String> {
    let instructions = toolbox.instructions().await;
    instructions.log_held();
    let texts =
        instructions.items.iter().filter(|_| !toolbox.serving().is_progressive).map(section);
    let logins = instructions.failures.iter().filter_map(|failure| login_advice(toolbox, failure));
    Some(texts.chain(logins).collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
}

/// A server speaks of its tools by their own names, so the heading gives their prefix.
fn section(item: &Item) -> String {
    match item.name.strip_suffix(&item.own_name) {
        None | Some("") => item.description(),
        Some(prefix) => {
            format!("# The server whose tools begin with {prefix}\n\n{}", item.description())
        }
    }
}

/// Harnesses hide our log, so nothing else tells the person. The failure's own text may have a
/// server's words in it, and is not for a model.
fn login_advice(toolbox: &Toolbox, failure: &Failure) -> Option<String> {
    let Error::Mcp(mcp::Error::Carrier(cause)) = &failure.error else { return None };
    if !cause.is_lasting() && cause.outcome() != Outcome::Refused {
        return None;
    }
    let listings = toolbox.engine().published.borrow().listings.clone();
    let group = listings
        .offerings
        .iter()
        .map(|one| &one.live.group)
        .find(|group| *group.label == failure.source)?;
    let command = group.login_command.as_ref().filter(|_| toolbox.rules().may_admit(group))?;
    Some(format!(
        "# {} is not available\n\nIf it needs a login, the user can run `{command}`.",
        group.label
    ))
}
