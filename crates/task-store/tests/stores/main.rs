//! One suite for every store. PostgreSQL's part needs its server, so `cargo xtask interop` runs it.
#![allow(clippy::unwrap_used)]

mod contract;
#[path = "../../../../testdata/postgres.rs"]
#[allow(unreachable_pub)]
mod postgres;
mod replicas;

use meshling_a2a_http::{MemoryStore, store::SharedStore};
use meshling_task_store::{PostgresStore, SqliteStore};

use crate::postgres::Postgres;

/// `open` gives another handle on the same tasks, as another process would get one.
async fn suite<S: SharedStore>(open: impl AsyncFn() -> S) {
    contract::a_write_needs_the_revision_that_it_replaces(&open().await).await;
    contract::a_journal_is_read_from_any_revision_until_the_next_snapshot(&open().await).await;
    contract::a_task_is_due_when_its_lease_lapses_unless_its_run_renews_it(&open().await).await;
    contract::a_list_is_one_owners_and_goes_down_by_time_and_id(&open().await).await;
    contract::only_what_has_expired_is_removed(&open().await).await;
    contract::of_many_writers_at_once_exactly_one_wins([open().await, open().await]).await;
    replicas::any_replica_reads_streams_continues_and_cancels([open().await, open().await]).await;
    replicas::a_task_that_is_handed_over_goes_on_from_its_checkpoint([open().await, open().await])
        .await;
}

#[tokio::test]
async fn memory_passes_the_suite() {
    let store = MemoryStore::default();
    suite(async || store.clone()).await;
}

#[tokio::test]
async fn sqlite_passes_the_suite() {
    let folder = tempfile::tempdir().unwrap();
    suite(async || SqliteStore::open(folder.path().join("new/tasks.db")).await.unwrap()).await;
}

#[tokio::test]
async fn a_sqlite_file_is_private_and_one_that_is_no_database_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tasks.db");
    drop(SqliteStore::open(&path).await.unwrap());
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);

    let notes = folder.path().join("notes.txt");
    std::fs::write(&notes, "These are my notes, and they are long enough for a header.").unwrap();
    let error = SqliteStore::open(&notes).await.unwrap_err().to_string();
    assert!(error.contains("notes.txt") && error.contains("not a database"), "{error}");
    assert!(std::fs::read_to_string(&notes).unwrap().starts_with("These"));
}

#[tokio::test]
async fn a_parameter_that_the_driver_lacks_is_named() {
    let url = "postgresql://user:hunter2@127.0.0.1/db?sslmode=verify-full&sslrootcert=ca.pem";
    let error = PostgresStore::connect(url, "suite").await.unwrap_err().to_string();
    assert!(error.contains("sslrootcert") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
#[ignore = "it needs PostgreSQL"]
async fn postgres_passes_the_suite_keeps_agents_apart_and_comes_back_after_a_crash() {
    let server = Postgres::new().unwrap();
    let url = server.url();
    let connect = async |agent| PostgresStore::connect(&url, agent).await.unwrap();
    let (store, stranger) = tokio::join!(connect("suite"), connect("another"));
    suite(async || connect("suite").await).await;
    assert_eq!(stranger.read("revised", 0).await.unwrap(), None);

    server.crash().unwrap();
    assert!(store.read("revised", 0).await.is_err());
    let with_password = url.replace("test@", "test:hunter2@");
    let error = PostgresStore::connect(&with_password, "suite").await.unwrap_err().to_string();
    assert!(error.contains("refused") && !error.contains("hunter2"), "{error}");
    server.start().unwrap();
    assert!(store.read("revised", 0).await.unwrap().is_some());
}
