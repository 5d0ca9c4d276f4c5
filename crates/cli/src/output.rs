use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

const FIRST_NOTICE: Duration = Duration::from_secs(3);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// Whether a command's result is for a script or for a person.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn result(self, json: &impl Display, text: impl Display) -> io::Result<()> {
        // A server's own JSON may have line breaks, which can only be spacing.
        if self.json { line(json.to_string().replace(['\r', '\n'], "")) } else { line(text) }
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

/// A script must be able to tell a call that may have run from one that has not.
pub(crate) fn call_failure(outcome: meshling::Outcome, message: impl ToString) -> anyhow::Error {
    Failure { code: if outcome.may_have_run() { 3 } else { 1 }, message: message.to_string() }
        .into()
}

/// A peer's text, on one line and unable to steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Tells a person, now and then, that `work` is still going on.
pub(crate) async fn with_patience<T>(awaited: &str, work: impl Future<Output = T>) -> T {
    with_patience_until(awaited, || false, work).await
}

/// Tells a person, now and then, that `work` is still going on, until it shows that by itself.
pub(crate) async fn with_patience_until<T>(
    awaited: &str,
    is_showing: impl Fn() -> bool,
    work: impl Future<Output = T>,
) -> T {
    let (mut work, mut waited) = (std::pin::pin!(work), Duration::ZERO);
    loop {
        let pause = waited.clamp(FIRST_NOTICE, LONGEST_SILENCE);
        match tokio::time::timeout(pause, &mut work).await {
            Ok(done) => return done,
            Err(_) => waited += pause,
        }
        if !is_showing() {
            eprintln!("waiting for {awaited} ({} s)", waited.as_secs());
        }
    }
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}
