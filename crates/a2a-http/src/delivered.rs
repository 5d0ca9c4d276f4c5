use std::collections::HashMap;

use crate::{Artifact, ArtifactUpdate, Event, Part, StatusUpdate, Task, TaskStatus};

/// How much of a task the reader of a stream has been given, so that a gap can be filled from the
/// task as it stands, with nothing given twice.
#[derive(Default)]
pub(crate) struct Delivered {
    artifacts: HashMap<String, Extent>,
    status: Option<TaskStatus>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Extent {
    parts: usize,
    text_bytes: usize,
}

impl Extent {
    fn with(self, parts: &[Part]) -> Self {
        let text_bytes: usize = parts.iter().filter_map(Part::text).map(str::len).sum();
        Self { parts: self.parts + parts.len(), text_bytes: self.text_bytes + text_bytes }
    }
}

impl Delivered {
    pub(crate) fn note(&mut self, event: &Event) {
        match event {
            Event::Task(task) => {
                task.artifacts.iter().for_each(|artifact| self.note_artifact(artifact, false));
                self.status = Some(task.status.clone());
            }
            Event::StatusUpdate(update) => self.status = Some(update.status.clone()),
            Event::ArtifactUpdate(update) => self.note_artifact(&update.artifact, update.append),
            Event::Message(_) => {}
        }
    }

    pub(crate) fn has_status(&self, status: &TaskStatus) -> bool {
        self.status.as_ref() == Some(status)
    }

    /// The events that bring the reader up to `task`.
    pub(crate) fn missed(&self, task: &Task) -> Vec<Event> {
        let artifacts = task.artifacts.iter().filter_map(|artifact| {
            let given = self.artifacts.get(&artifact.artifact_id).copied().unwrap_or_default();
            // An agent may have merged or replaced its chunks. The whole then replaces them.
            let rest = artifact.parts.split_at_checked(given.parts);
            let rest = rest.filter(|(first, _)| Extent::default().with(first) == given);
            let (append, parts) =
                rest.map_or((false, &*artifact.parts), |(first, rest)| (!first.is_empty(), rest));
            let artifact = Artifact { parts: parts.to_vec(), ..artifact.clone() };
            let update =
                ArtifactUpdate::of(task, artifact, append, task.status.state.is_terminal());
            (!parts.is_empty()).then_some(Event::ArtifactUpdate(update))
        });
        let is_news = task.status.state.is_settled() || !self.has_status(&task.status);
        artifacts.chain(is_news.then(|| Event::StatusUpdate(StatusUpdate::of(task)))).collect()
    }

    fn note_artifact(&mut self, artifact: &Artifact, append: bool) {
        let given = self.artifacts.entry(artifact.artifact_id.clone()).or_default();
        *given = if append { *given } else { Extent::default() }.with(&artifact.parts);
    }
}
