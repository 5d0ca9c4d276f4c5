//! Stores in which an [`Agent`](meshling_a2a_http::Agent)'s tasks outlive its process.
//!
//! `SqliteStore` is a file, with nothing to set up. `PostgresStore`, behind the `postgres`
//! feature, serves replicas on several machines. Give either to `Agent::with_shared_store`.
//!
//! Both hold messages and webhooks' secrets unencrypted.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;

/// Why a store could not be opened.
#[derive(Clone, Debug, thiserror::Error)]
#[error("could not open the task store {place}: {cause}")]
#[non_exhaustive]
pub struct OpenError {
    /// Its file, or the name that it has in its database.
    pub place: String,
    /// What went wrong.
    pub cause: String,
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl OpenError {
    fn new(place: impl ToString, cause: &meshling_a2a_http::BoxError) -> Self {
        Self { place: place.to_string(), cause: meshling_outcome::text::with_causes(&**cause) }
    }
}

/// How many expired tasks go at once, so that no other write waits long behind them.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
const EXPIRY_BATCH: i64 = 1000;
