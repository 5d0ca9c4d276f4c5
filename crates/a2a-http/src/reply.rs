use serde::Serialize;

use crate::{Content, Message, Part, Role, Task, TaskState};

/// An agent's answer: a plain message, or a task.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Reply {
    /// The whole answer.
    Message(Message),
    /// Work, which may have failed or may need more from the caller: see its state.
    Task(Task),
}

impl Reply {
    /// The message's text, or the task's.
    pub fn text(&self) -> String {
        match self {
            Self::Message(message) => message.text(),
            Self::Task(task) => task.text(),
        }
    }

    /// The reply as text for a model: each text part on a line of its own, with data as JSON and
    /// each file by its name, or else a sentence that names the state. For an agent that may have
    /// streamed it, use [`Client::summary`](crate::Client::summary).
    pub fn summary(&self) -> String {
        self.shown("\n")
    }

    pub(crate) fn shown(&self, between_chunks: &str) -> String {
        let task = match self {
            Self::Message(message) => return shown(&message.parts, "\n"),
            Self::Task(task) => task,
        };
        let mut pieces: Vec<_> =
            task.artifacts.iter().map(|artifact| shown(&artifact.parts, between_chunks)).collect();
        pieces.retain(|piece| !piece.is_empty());
        // A question or a failure matters as much as what was produced before it.
        if pieces.is_empty() || task.status.state != TaskState::Completed {
            let said = task.status.message.iter().map(|message| shown(&message.parts, "\n"));
            pieces.extend(said.filter(|said| !said.is_empty()));
        }
        // An answer that was given as a note of progress has moved into the history.
        let last = task.history.last().filter(|last| last.role == Role::Agent && pieces.is_empty());
        pieces.extend(last.map(|last| shown(&last.parts, "\n")).filter(|said| !said.is_empty()));
        if pieces.is_empty() {
            return format!("The task ended as {}, with no text.", task.status.state.as_str());
        }
        pieces.join("\n")
    }

    /// Every part of the reply: those of the message, or of the task's artifacts and status.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        let (artifacts, message) = match self {
            Self::Message(message) => (&[][..], Some(message)),
            Self::Task(task) => (&*task.artifacts, task.status.message.as_ref()),
        };
        let said = message.into_iter().flat_map(|message| &message.parts);
        artifacts.iter().flat_map(|artifact| &artifact.parts).chain(said)
    }

    /// The task's state. A plain message counts as completed.
    pub fn state(&self) -> TaskState {
        self.task().map_or(TaskState::Completed, |task| task.status.state)
    }

    /// The task, if the agent made one.
    pub fn task(&self) -> Option<&Task> {
        if let Self::Task(task) = self { Some(task) } else { None }
    }

    /// Addresses `message` to the same conversation, and to the same task unless that has ended.
    pub fn follow_up(&self, message: impl Into<Message>) -> Message {
        let (context_id, task_id) = match self {
            Self::Message(message) => (message.context_id.clone(), None),
            Self::Task(task) => (
                Some(task.context_id.clone()),
                (!self.state().is_terminal()).then(|| task.id.clone()),
            ),
        };
        Message { context_id: context_id.filter(|id| !id.is_empty()), task_id, ..message.into() }
    }
}

/// Parts as text, with `between_texts` between two of text, and any other on a line of its own.
fn shown(parts: &[Part], between_texts: &str) -> String {
    let is_text = |part: &Part| part.text().is_some();
    let runs = parts.chunk_by(|one, next| is_text(one) && is_text(next));
    let lines =
        runs.map(|run| run.iter().map(Part::summary).collect::<Vec<_>>().join(between_texts));
    lines.collect::<Vec<_>>().join("\n")
}

impl Part {
    /// The part as text: itself, its JSON, or a line that names its file.
    pub fn summary(&self) -> String {
        let name = self.filename.as_deref().map(|name| format!(" {name}")).unwrap_or_default();
        match &self.content {
            Content::Text(text) => text.clone(),
            Content::Data(data) => data.to_string(),
            Content::Raw(bytes) => format!("[file{name}, {} bytes]", bytes.len()),
            Content::Url(url) => format!("[file{name} at {url}]"),
        }
    }
}
