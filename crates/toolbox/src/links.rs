//! The URIs in a server's result, as the toolbox calls them, so that they can be read through it.

use meshling_mcp_relay::{Json, List, Object};
use serde_json::json;

use crate::{Group, uris::Uris};

/// The members that lead from a result to a link, an embedded resource or a resource's contents.
const ON_THE_WAY: [&str; 5] = ["content", "contents", "messages", "resource", "result"];
/// As deep as the longest of those ways goes.
const DEEPEST: usize = 6;

/// Quick, and wrong only in saying yes.
pub(crate) fn may_have_any(result: &Object) -> bool {
    ON_THE_WAY.into_iter().filter_map(|member| result.get(member)).any(mentions_uri)
}

fn mentions_uri(json: &Json) -> bool {
    memchr::memmem::find(json.as_str().as_bytes(), br#""uri""#).is_some()
}

/// Everything else stays as the server wrote it.
pub(crate) fn renamed(result: Object, uris: &Uris, group: &Group) -> Object {
    // A `data:` URI is its own contents.
    renamed_by(result, &|own| {
        (!own.starts_with("data:")).then(|| uris.claim(group, List::Resources, own))
    })
}

pub(crate) fn renamed_by(mut result: Object, rename: Rename<'_>) -> Object {
    rename_members(&mut result, &|own| rename(own).filter(|name| name != own), DEEPEST);
    result
}

type Rename<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each of these two returns whether it has changed anything.
fn rename_members(object: &mut Object, rename: Rename<'_>, depth: usize) -> bool {
    let mut has_changed = false;
    object.retain(|member, value| {
        if member == "uri"
            && let Some(name) = value.parse::<String>().ok().and_then(|own| rename(&own))
        {
            *value = json!(name).into();
            has_changed = true;
        } else if ON_THE_WAY.contains(&member) {
            has_changed |= rename_in(value, rename, depth);
        }
        true
    });
    has_changed
}

fn rename_in(json: &mut Json, rename: Rename<'_>, depth: usize) -> bool {
    let Some(depth) = depth.checked_sub(1).filter(|_| mentions_uri(json)) else { return false };
    let renamed = match json.to_object() {
        Some(mut object) => rename_members(&mut object, rename, depth).then(|| object.into()),
        None => {
            let mut items = json.to_items().unwrap_or_default();
            let changed =
                items.iter_mut().map(|item| rename_in(item, rename, depth)).filter(|&it| it);
            (changed.count() > 0).then(|| items.into_iter().collect())
        }
    };
    renamed.map(|renamed| *json = renamed).is_some()
}
