//! An answer on stdout, chunk by chunk.

use std::io::{self, Write};

use meshling::a2a::ArtifactUpdate;

/// Where the output stands.
#[derive(Default)]
pub(super) struct Printed {
    last_artifact: Option<String>,
    is_mid_line: bool,
}

impl Printed {
    pub(super) fn is_empty(&self) -> bool {
        self.last_artifact.is_none()
    }

    /// Text runs on. Another artifact, data or a file starts a line.
    pub(super) fn print(&mut self, chunk: &ArtifactUpdate) {
        for (index, part) in chunk.artifact.parts.iter().enumerate() {
            let text = part.summary();
            if text.is_empty() {
                continue;
            }
            let id = &chunk.artifact.artifact_id;
            let continues = (chunk.append || index > 0) && self.last_artifact.as_ref() == Some(id);
            if !continues || part.text().is_none() {
                self.end_line();
            }
            self.last_artifact = Some(id.clone());
            self.write(&text);
            if part.text().is_none() {
                self.end_line();
            }
        }
    }

    pub(super) fn end_line(&mut self) {
        if self.is_mid_line {
            self.write("\n");
        }
    }

    /// A reader that has gone is no reason to give up the task.
    fn write(&mut self, text: &str) {
        let mut stdout = io::stdout();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).ok();
        self.is_mid_line = !text.ends_with('\n');
    }
}
