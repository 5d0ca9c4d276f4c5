//! A list in pages that fit the limit for a message.

use meshling_mcp_relay::{
    Json, List, MAX_MESSAGE, Object,
    server::{Request, RpcError},
};
use serde_json::json;

use super::progressive;
use crate::{Failure, Toolbox};

pub(super) async fn answer(
    toolbox: &Toolbox,
    list: List,
    request: &Request,
) -> Result<Object, RpcError> {
    let after: Option<String> = request.params().read("cursor");
    // Many harnesses read only the first page, so it is as large as it can safely be.
    let room = request.message_limit().min(MAX_MESSAGE) / 4 * 3;
    if list == List::Tools {
        let catalog = toolbox.catalog().await;
        if toolbox.serving().is_progressive {
            return page_after(list, progressive::listed(&catalog), after, room);
        }
        let paging = tokio::task::spawn_blocking(move || {
            let rest = catalog.entries().skip_while(|entry| Some(entry.name()) <= after.as_deref());
            page(list, rest.map(|entry| (entry.name().into(), entry.json())), room)
        });
        return paging.await.map_err(RpcError::internal);
    }
    let listed = toolbox.list(list).await;
    for Failure { source, error } in &listed.failures {
        tracing::warn!(source, %error, "its {} are left out", list.member());
    }
    listed.log_held();
    page_after(
        list,
        listed.items.iter().map(|item| (item.name().into(), item.json())).collect(),
        after,
        room,
    )
}

/// For a list that is not in order of name.
fn page_after(
    list: List,
    items: Vec<(String, Json)>,
    after: Option<String>,
    room: usize,
) -> Result<Object, RpcError> {
    let start = match after {
        Some(after) => items.iter().position(|(name, _)| *name == after).map(|last| last + 1),
        None => Some(0),
    };
    let start = start.ok_or_else(|| {
        RpcError::invalid_params("the list has changed since that cursor; ask from its start")
    })?;
    Ok(page(list, items.into_iter().skip(start), room))
}

/// The cursor is the last name of the page before, so a change in between repeats or skips no other.
fn page(list: List, items: impl Iterator<Item = (String, Json)>, room: usize) -> Object {
    let mut page = Vec::new();
    let mut size = 0;
    let mut last_name = String::new();
    for (name, json) in items {
        let length = json.as_str().len() + ",".len();
        if length > room {
            tracing::warn!(name, "left out a definition that is over {room} bytes");
            continue;
        }
        size += length;
        if size > room {
            return Object::new()
                .with(list.member(), Json::from_iter(page))
                .with("nextCursor", json!(last_name));
        }
        page.push(json);
        last_name = name;
    }
    Object::new().with(list.member(), Json::from_iter(page))
}
