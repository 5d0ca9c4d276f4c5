use std::{
    fmt::Display,
    io::{self, Write},
};

use serde_json::Value;

/// Whether a command's result is for a script or for a person.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn result(self, json: &Value, text: impl Display) -> io::Result<()> {
        if self.json { line(json) } else { line(text) }
    }

    /// Gives a script its one value when there is no result.
    pub(crate) fn failure(self, error: &anyhow::Error) -> io::Result<()> {
        if self.json { line(serde_json::json!({"error": format!("{error:#}")})) } else { Ok(()) }
    }

    /// Text that only a person needs.
    pub(crate) fn narrate(self, text: impl Display) -> io::Result<()> {
        if self.json { Ok(()) } else { line(text) }
    }
}

/// An error with an exit code other than 1.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub(crate) code: u8,
    message: String,
}

/// Arguments that are wrong in a way that only the command can tell.
pub(crate) fn usage(message: impl ToString) -> anyhow::Error {
    Failure { code: 2, message: message.to_string() }.into()
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}
