//! What a child prints beside its messages. The last lines often say why it failed.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::StreamExt;
use meshling_carrier::{excerpt, redacted};
use parking_lot::Mutex;
use tokio::process::ChildStderr;
use tokio_util::sync::CancellationToken;

use crate::{
    lines::{self, Line},
    message::Received,
};

const LONGEST_LINE: usize = 64 * 1024;
/// Enough for the message above a stack trace of Node's.
const KEPT_LINES: usize = 20;
const LAST_WORDS: &str = "; its last output was:";

pub(crate) struct Log {
    program: String,
    secrets: Vec<String>,
    last_lines: Mutex<VecDeque<String>>,
    has_spoken: AtomicBool,
    stderr_ended: CancellationToken,
}

impl Log {
    pub(super) fn start(
        program: String,
        secrets: Vec<String>,
        stderr: Option<ChildStderr>,
    ) -> Arc<Self> {
        let log = Arc::new(Self {
            program,
            secrets: secrets.iter().flat_map(|secret| secret.lines()).flat_map(spellings).collect(),
            last_lines: Mutex::default(),
            has_spoken: AtomicBool::new(false),
            stderr_ended: CancellationToken::new(),
        });
        match stderr {
            Some(stderr) => drop(tokio::spawn(log.clone().read(stderr))),
            None => log.stderr_ended.cancel(),
        }
        log
    }

    /// The messages in a line of stdout. Any other line is logged.
    pub(super) fn messages_in(&self, line: Line) -> Vec<Received> {
        if !line.may_be_message() {
            self.record(&line);
            return Vec::new();
        }
        self.has_spoken.store(true, Ordering::Relaxed);
        line.into_messages()
    }

    pub(super) fn has_spoken(&self) -> bool {
        self.has_spoken.load(Ordering::Relaxed)
    }

    pub(super) async fn ended(&self) {
        self.stderr_ended.cancelled().await;
    }

    /// `reason`, followed by the last lines unless it has them already.
    pub(crate) fn with_last_words(&self, reason: String) -> String {
        let lines = self.last_lines.lock();
        if lines.is_empty() || reason.contains(LAST_WORDS) {
            return reason;
        }
        lines.iter().fold(reason + LAST_WORDS, |text, line| text + "\n  " + line)
    }

    async fn read(self: Arc<Self>, stderr: ChildStderr) {
        let mut lines = pin!(lines::read(stderr, LONGEST_LINE));
        while let Some(line) = lines.next().await {
            self.record(&line);
        }
        self.stderr_ended.cancel();
    }

    fn record(&self, line: &Line) {
        let text = match line {
            Line::Whole(bytes) => redacted(String::from_utf8_lossy(bytes).into(), &self.secrets),
            Line::TooLong { size, .. } => format!("(a line of {size} bytes)"),
        };
        let text = text.replace(char::is_control, " ");
        if text.trim().is_empty() {
            return;
        }
        tracing::debug!(program = self.program, "{text}");
        let mut lines = self.last_lines.lock();
        if lines.len() == KEPT_LINES {
            lines.pop_front();
        }
        lines.push_back(excerpt(text));
    }
}

/// As it is in a log of JSON, and as it is.
fn spellings(secret: &str) -> [String; 2] {
    [secret.replace('\\', r"\\").replace('"', r#"\""#), secret.into()]
}
