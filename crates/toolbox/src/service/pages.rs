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
            return Ok(page(list, progressive::listed(&catalog).into_iter(), after, room));
        }
        let paging = tokio::task::spawn_blocking(move || {
            let rest = catalog.entries().skip_while(|entry| Some(entry.name()) <= after.as_deref());
            page(list, rest.map(|entry| (entry.name().into(), entry.json())), None, room)
        });
        return paging.await.map_err(RpcError::internal);
    }
    let listed = toolbox.list(list).await;
    for Failure { source, error } in &listed.failures {
        tracing::warn!(source, %error, "its {} are left out", list.member());
    }
    for item in &listed.held {
        tracing::warn!(
            item = item.name(),
            "it has changed since it was pinned, and is held until it is approved"
        );
    }
    Ok(page(list, listed.items.iter().map(|item| (item.name().into(), item.json())), after, room))
}

/// The cursor is the last name of the page before, so a change in between repeats or skips no other.
fn page(
    list: List,
    items: impl Iterator<Item = (String, Json)>,
    after: Option<String>,
    room: usize,
) -> Object {
    let mut is_past_cursor = after.is_none();
    let mut page = Vec::new();
    let mut size = 0;
    let mut last_name = String::new();
    for (name, json) in items {
        if !is_past_cursor {
            is_past_cursor = after.as_ref() == Some(&name);
            continue;
        }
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
