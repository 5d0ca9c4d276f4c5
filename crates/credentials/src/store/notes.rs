//! Our own table of named texts that expire: pending logins, refresh locks, and what a client was
//! registered for.

use std::time::Duration;

use super::{Store, Table};
use crate::Error;

const MAX_NOTES: usize = 10_000;

impl Store {
    /// Adds a note, unless one of this name is still in force. Says whether it did.
    pub(crate) async fn claim(
        &self,
        name: &str,
        value: &str,
        lasting: Duration,
    ) -> Result<bool, Error> {
        let sql = "INSERT INTO meshling_notes VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE
                   SET value = $2, expires_at = $3 WHERE meshling_notes.expires_at < $4 RETURNING name";
        let cells = [
            name.into(),
            value.into(),
            (self.now() + lasting.as_secs_f64()).into(),
            self.now().into(),
        ];
        Ok(!self.database.run(Table::Tokens, sql, cells).await?.is_empty())
    }

    pub(crate) async fn note(&self, name: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT value FROM meshling_notes WHERE name = $1 AND expires_at >= $2";
        Ok(self
            .database
            .run(Table::Tokens, sql, [name.into(), self.now().into()])
            .await?
            .first_mut()
            .map(|row| row.text()))
    }

    /// Removes a note if it still has this value. Of several that try, one is told `true`.
    pub(crate) async fn release(&self, name: &str, value: &str) -> Result<bool, Error> {
        let sql = "DELETE FROM meshling_notes WHERE name = $1 AND value = $2 RETURNING name";
        Ok(!self.database.run(Table::Tokens, sql, [name.into(), value.into()]).await?.is_empty())
    }

    /// Drops the notes that have expired, and fails if there is still no room for a login.
    pub(crate) async fn tidy_notes(&self) -> Result<(), Error> {
        self.database
            .run(
                Table::Tokens,
                "DELETE FROM meshling_notes WHERE expires_at < $1",
                [self.now().into()],
            )
            .await?;
        let sql = format!("SELECT name FROM meshling_notes LIMIT 1 OFFSET {}", MAX_NOTES - 1);
        match self.database.run(Table::Tokens, &sql, []).await?[..] {
            [] => Ok(()),
            _ => Err(Error::Login(format!(
                "the limit of {MAX_NOTES} pending logins has been reached; try again in ten minutes"
            ))),
        }
    }
}
