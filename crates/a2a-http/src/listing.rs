//! Listing a caller's tasks.

use std::{str::FromStr, time::SystemTime};

use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::{Task, TaskState, message::or_default};

/// Which tasks to [list](crate::Client::list). The default is all of them, without their artifacts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskQuery {
    #[serde(alias = "context_id", skip_serializing_if = "Option::is_none")]
    pub(crate) context_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<String>,
    #[serde(alias = "status_timestamp_after", skip_serializing_if = "Option::is_none")]
    pub(crate) status_timestamp_after: Option<String>,
    #[serde(alias = "page_size", deserialize_with = "or_its_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) page_size: Option<usize>,
    #[serde(alias = "page_token", skip_serializing_if = "Option::is_none")]
    pub(crate) page_token: Option<String>,
    #[serde(alias = "history_length", deserialize_with = "or_its_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) history_length: Option<usize>,
    #[serde(alias = "include_artifacts", deserialize_with = "or_its_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) include_artifacts: Option<bool>,
}

impl TaskQuery {
    /// Only the tasks of one conversation.
    #[must_use]
    pub fn in_context(self, context_id: impl Into<String>) -> Self {
        Self { context_id: Some(context_id.into()), ..self }
    }

    /// Only the tasks in one state.
    #[must_use]
    pub fn in_state(self, state: TaskState) -> Self {
        Self { status: Some(state.long_name().into()), ..self }
    }

    /// Only the tasks whose status changed at `time` or later.
    #[must_use]
    pub fn changed_since(self, time: SystemTime) -> Self {
        let time = jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX);
        Self { status_timestamp_after: Some(format!("{time:.3}")), ..self }
    }

    /// How many tasks a page may have, from 1 to 100. The usual default is 50.
    #[must_use]
    pub fn with_page_size(self, size: usize) -> Self {
        Self { page_size: Some(size), ..self }
    }

    /// Gives each task with only its last `length` messages.
    #[must_use]
    pub fn with_history(self, length: usize) -> Self {
        Self { history_length: Some(length), ..self }
    }

    /// Gives each task with its artifacts.
    #[must_use]
    pub fn with_artifacts(self) -> Self {
        Self { include_artifacts: Some(true), ..self }
    }

    /// The query for the page after `page`, unless that was the last.
    pub fn after(&self, page: &TaskPage) -> Option<Self> {
        let page_token = Some(page.next_page_token.clone()).filter(|token| !token.is_empty())?;
        Some(Self { page_token: Some(page_token), ..self.clone() })
    }
}

/// Some of a caller's tasks, with the most recently changed first.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskPage {
    /// The tasks.
    #[serde(deserialize_with = "or_default")]
    pub tasks: Vec<Task>,
    /// How many there are on all pages together.
    pub total_size: usize,
    #[serde(deserialize_with = "or_default")]
    next_page_token: String,
}

/// A URL's query has only text, and protobuf's JSON may quote a number.
pub(crate) fn or_its_text<'de, D: Deserializer<'de>, T: FromStr>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    let wrong =
        |_| D::Error::custom("a length or size must be 0 or more, and a flag true or false");
    text.parse().map(Some).map_err(wrong)
}
