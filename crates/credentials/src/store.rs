//! Tokens, clients and the audit trail, in SwarmKit's tables. Secrets are encrypted with Fernet.

mod clients;
mod database;
mod fernet;
mod key;
mod notes;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
mod tokens;

use std::{
    fmt,
    path::Path,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use secrecy::SecretString;

pub use self::{
    clients::{ClientType, OAuthClient},
    tokens::StoredToken,
};
use self::{database::Database, key::Key};
pub(crate) use self::{
    database::{Cell, Table},
    tokens::TokenRow,
};
use crate::{Error, Variables};

pub(crate) type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// Nothing is created until the first write.
pub(crate) struct Store {
    pub(crate) database: Database,
    key: Key,
    clock: Clock,
}

impl Store {
    pub(crate) async fn open(
        dir: &Path,
        url: Option<SecretString>,
        variables: &Variables,
        clock: Clock,
    ) -> Result<Self, Error> {
        let dir = dir.join(".swarmkit");
        Ok(Self {
            key: Key::new(&dir, variables)?,
            database: Database::open(dir, url).await?,
            clock,
        })
    }

    /// In Unix seconds, as the tables have it.
    pub(crate) fn now(&self) -> f64 {
        (self.clock)().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
