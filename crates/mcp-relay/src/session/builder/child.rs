//! Sessions with a server that is a child process.

use tokio::process::Command;

use super::{Connection, Session, SessionBuilder};
use crate::{Elicitor, Error, child};

impl SessionBuilder {
    /// Starts a server as a child process, which ends with the session. What it writes to stderr
    /// is logged at the debug level, and its last lines are in the error if it fails. Neither
    /// shows any of `secrets`.
    pub async fn child(self, command: Command, secrets: Vec<String>) -> Result<Session, Error> {
        let (transport, log) = child::spawn(command, Some(secrets), self.message_limit)?;
        let connection = Connection::start(transport, self.client_side(), false);
        let prefers_modern = connection.handler.side.prefers_modern.unwrap_or(false);
        self.open(connection, prefers_modern).await.map_err(|error| match error {
            Error::Initialize(reason) => Error::Initialize(log.with_last_words(reason)),
            other => other,
        })
    }
}

impl Session {
    /// Starts a server as a child process, as [`SessionBuilder::child`] does.
    pub async fn with_child(
        command: Command,
        secrets: Vec<String>,
        elicitor: Option<Elicitor>,
    ) -> Result<Self, Error> {
        Self::builder().elicitor(elicitor).child(command, secrets).await
    }
}
