//! What was released here and belongs elsewhere. It is kept as it was, and gets no new features.

use serde_json::Value;

use crate::Task;

impl Task {
    /// Why a relay is holding the task, such as for a person's approval. This is the metadata's
    /// `relay_reason`, or else the name of its flag `relay_task` or `hitl_pending`.
    #[deprecated = "use `Client::hold`, which knows how its own gateway marks a hold"]
    pub fn hold(&self) -> Option<&str> {
        hold(self)
    }
}

/// Also what a client reads until it is given a reader of holds, as `on_change` has promised.
pub(crate) fn hold(task: &Task) -> Option<&str> {
    let metadata = task.metadata.as_ref()?;
    let is_set =
        |flag: &&str| metadata.get(*flag).is_some_and(|value| !value.is_null() && *value != false);
    metadata
        .get("relay_reason")
        .and_then(Value::as_str)
        .or_else(|| ["relay_task", "hitl_pending"].into_iter().find(is_set))
}
