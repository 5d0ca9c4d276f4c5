//! One page of a caller's tasks.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Tasks, is_storable};
use crate::{
    Dialect, TaskQuery, TaskState,
    agent::{fault::Fault, settings::StoreKind},
    store::{Filter, Matches, Position},
};

const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 100;
const AT_ONCE: usize = 8;

impl Tasks {
    /// The JSON of the result. A page ends early where it would grow past the size of one task.
    pub(crate) async fn list(
        &self,
        query: TaskQuery,
        caller: Option<&str>,
        dialect: Dialect,
    ) -> Result<String, Fault> {
        if self.settings.store_kind == StoreKind::Exclusive {
            return Err(Fault::unsupported("this agent's store cannot list its tasks"));
        }
        // Only their IDs keep the tasks of callers with no name from each other.
        let unnamed =
            || Fault::unsupported("this agent lists tasks only for callers that it knows");
        let page_size = query.page_size.unwrap_or(USUAL_PAGE);
        let filter = filter(&query, caller.ok_or_else(unnamed)?, page_size)?;
        let Matches { page, total } =
            self.settings.store.list(filter).await.map_err(Fault::of_store)?;

        let load = async |id: String| self.load(&id).await.map_err(Fault::of_store);
        let ids: Vec<_> = page.iter().take(page_size).map(|position| position.id.clone()).collect();
        let mut loaded = stream::iter(ids).map(load).buffered(AT_ONCE);
        let (mut tasks, mut bytes, mut passed) = (Vec::new(), 0, 0);
        while let Some(found) = loaded.try_next().await? {
            if let Some(found) = found {
                let mut task = found.stored.task.with_history(query.history_length);
                if query.include_artifacts != Some(true) {
                    task.artifacts.clear();
                }
                let json = dialect.task(&task);
                bytes += json.len();
                if bytes > self.settings.limits.task_bytes && !tasks.is_empty() {
                    break;
                }
                tasks.push(json);
            }
            passed += 1;
        }

        let last = page[..passed].last().filter(|_| passed < page.len());
        let token = last.map(page_token).unwrap_or_default();
        let tasks = tasks.join(",");
        Ok(format!(
            r#"{{"tasks":[{tasks}],"nextPageToken":"{token}","pageSize":{page_size},"totalSize":{total}}}"#
        ))
    }
}

fn filter(query: &TaskQuery, owner: &str, page_size: usize) -> Result<Filter, Fault> {
    if !(1..=LARGEST_PAGE).contains(&page_size) {
        return Err(Fault::invalid(format!("pageSize must be from 1 to {LARGEST_PAGE}")));
    }
    let state = read(&query.status, "status is not a task's state", TaskState::named)?;
    let millis = |text: &str| text.parse().ok().map(jiff::Timestamp::as_millisecond);
    let storable = |id: &str| is_storable(id).then(|| id.to_owned());
    Ok(Filter {
        owner: owner.into(),
        context_id: read(&query.context_id, "contextId cannot hold a NUL", storable)?,
        state: state
            .filter(|state| *state != TaskState::Unknown)
            .map(|state| state.as_str().into()),
        changed_since: read(
            &query.status_timestamp_after,
            "statusTimestampAfter is not RFC 3339",
            millis,
        )?,
        below: read(&query.page_token, "pageToken is not one that this agent gave", position)?,
        // The one more shows whether another page follows.
        limit: page_size + 1,
    })
}

fn read<T>(
    text: &Option<String>,
    complaint: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Fault> {
    let given = text.as_deref().filter(|text| !text.is_empty());
    given.map(|text| parse(text).ok_or_else(|| Fault::invalid(complaint))).transpose()
}

fn page_token(last: &Position) -> String {
    URL_SAFE_NO_PAD.encode(format!("{} {}", last.changed_at, last.id))
}

fn position(token: &str) -> Option<Position> {
    let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (time, id) = text.split_once(' ').filter(|(_, id)| is_storable(id))?;
    Some(Position { changed_at: time.parse().ok()?, id: id.into() })
}
