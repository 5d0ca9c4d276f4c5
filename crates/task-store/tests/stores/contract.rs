//! What `SharedStore` promises.

use std::time::Duration;

use futures::future::join_all;
use meshling_a2a_http::store::{Append, Filter, Position, Record, SharedStore, Write};

const HOUR: Duration = Duration::from_hours(1);

fn write(id: &str, revision: u64, change: impl FnOnce(&mut Write)) -> Write {
    let mut write = Write::default();
    write.id = id.into();
    write.revision = revision;
    write.snapshot = format!("after {revision}");
    change(&mut write);
    write
}

fn running(run: &str, due_in: Duration) -> impl FnOnce(&mut Write) {
    move |write| (write.run, write.due_in) = (Some(run.into()), Some(due_in))
}

fn append(id: &str, run: &str, revision: Option<u64>, entry: &str) -> Append {
    let mut append = Append::default();
    (append.id, append.run, append.revision, append.entry) =
        (id.into(), run.into(), revision, entry.into());
    append
}

pub(crate) async fn a_write_needs_the_revision_that_it_replaces(store: &impl SharedStore) {
    for (revision, is_made) in
        [(1, false), (0, true), (0, false), (2, false), (1, true), (1, false)]
    {
        assert_eq!(store.write(write("revised", revision, |_| {})).await.unwrap(), is_made);
    }
    let expected =
        Record { revision: 2, snapshot: Some("after 1".into()), entries: vec![], is_due: false };
    assert_eq!(store.read("revised", 0).await.unwrap(), Some(expected));
    assert_eq!(store.read("'; DROP TABLE meshling_tasks; --", 0).await.unwrap(), None);
    let revisions = store.revisions(vec!["absent".into(), "revised".into()]).await.unwrap();
    assert_eq!(revisions, [("revised".into(), 2)]);
}

pub(crate) async fn a_journal_is_read_from_any_revision_until_the_next_snapshot(
    store: &impl SharedStore,
) {
    assert!(store.write(write("noted", 0, running("run", HOUR))).await.unwrap());
    for (run, revision, entry, is_made) in [
        ("run", Some(1), "é", true),
        ("run", Some(1), "stale", false),
        ("other", None, "foreign", false),
        ("run", None, "two", true),
    ] {
        assert_eq!(store.append(append("noted", run, revision, entry)).await.unwrap(), is_made);
    }
    let read = async |after| {
        let record = store.read("noted", after).await.unwrap().unwrap();
        (record.revision, record.snapshot.is_some(), record.entries.join(" "))
    };
    assert_eq!(read(0).await, (3, true, "é two".into()));
    assert_eq!(read(1).await, (3, false, "é two".into()));
    assert_eq!(read(2).await, (3, false, "two".into()));
    assert_eq!(read(3).await, (3, false, String::new()));

    assert!(store.write(write("noted", 3, |_| {})).await.unwrap());
    assert_eq!(read(1).await, (4, true, String::new()));
    assert!(!store.append(append("noted", "run", None, "late")).await.unwrap());
}

pub(crate) async fn a_task_is_due_when_its_lease_lapses_unless_its_run_renews_it(
    store: &impl SharedStore,
) {
    for id in ["renewed", "lapsed"] {
        assert!(store.write(write(id, 0, running(id, Duration::ZERO))).await.unwrap());
    }
    assert_eq!(store.due(1).await.unwrap().len(), 1);
    let held = [("renewed", "renewed"), ("lapsed", "an earlier run"), ("absent", "absent")];
    let held = held.map(|(id, run)| (id.to_owned(), run.to_owned()));
    assert_eq!(store.renew(held.into(), HOUR).await.unwrap(), ["renewed"]);
    assert_eq!(store.due(10).await.unwrap(), ["lapsed"]);

    for (id, is_due) in [("renewed", false), ("lapsed", true)] {
        let record = store.read(id, 0).await.unwrap().unwrap();
        assert_eq!((record.revision, record.is_due), (1, is_due));
        assert_eq!(
            store.write(write(id, 1, |write| write.must_be_due = true)).await.unwrap(),
            is_due
        );
    }
    assert_eq!(store.due(10).await.unwrap(), [""; 0]);
}

pub(crate) async fn a_list_is_one_owners_and_goes_down_by_time_and_id(store: &impl SharedStore) {
    for (id, owner, context, state, time) in [
        ("a", Some("ann"), "one", "working", 10),
        ("B", Some("ann"), "one", "completed", 20),
        ("a2", Some("ann"), "two", "completed", 20),
        ("d", Some("ann"), "two", "failed", 30),
        ("e", Some("bob"), "one", "completed", 40),
        ("f", None, "one", "completed", 50),
    ] {
        let listed = write(id, 0, |write| {
            (write.owner, write.run) = (owner.map(Into::into), Some("run".into()));
            (write.context_id, write.state, write.changed_at) =
                (context.into(), state.into(), time);
        });
        assert!(store.write(listed).await.unwrap());
    }
    let list = async |change: fn(&mut Filter)| {
        let mut filter = Filter::default();
        (filter.owner, filter.limit) = ("ann".into(), 10);
        change(&mut filter);
        let found = store.list(filter).await.unwrap();
        let ids: Vec<_> = found.page.into_iter().map(|position| position.id).collect();
        format!("{} of {}", ids.join(" "), found.total)
    };
    assert_eq!(list(|_| {}).await, "d a2 B a of 4");
    assert_eq!(list(|filter| filter.limit = 2).await, "d a2 of 4");
    assert_eq!(
        list(|filter| filter.below = Some(Position { changed_at: 20, id: "a2".into() })).await,
        "B a of 4"
    );
    assert_eq!(list(|filter| filter.context_id = Some("one".into())).await, "B a of 2");
    assert_eq!(list(|filter| filter.state = Some("completed".into())).await, "a2 B of 2");
    assert_eq!(list(|filter| filter.changed_since = Some(20)).await, "d a2 B of 3");
    assert_eq!(list(|filter| filter.owner = String::new()).await, " of 0");

    let mut progress = append("a", "run", None, "note");
    progress.changed_at = Some(60);
    assert!(store.append(progress).await.unwrap());
    assert_eq!(list(|_| {}).await, "a d a2 B of 4");
}

pub(crate) async fn only_what_has_expired_is_removed(store: &impl SharedStore) {
    let tasks = [("expired", Some(Duration::ZERO)), ("recent", Some(HOUR)), ("waiting", None)];
    for (id, expires_in) in tasks {
        assert!(store.write(write(id, 0, |write| write.expires_in = expires_in)).await.unwrap());
    }
    assert!(!store.remove_expired().await.unwrap());
    let mut kept = store.revisions(tasks.map(|(id, _)| id.into()).into()).await.unwrap();
    kept.sort();
    assert_eq!(kept, [("recent".into(), 1), ("waiting".into(), 1)]);
}

pub(crate) async fn of_many_writers_at_once_exactly_one_wins(stores: [impl SharedStore; 2]) {
    for revision in 0..10 {
        let writers =
            (0..16).map(|number| stores[number % 2].write(write("contested", revision, |_| {})));
        let made = join_all(writers).await.into_iter().map(Result::unwrap);
        assert_eq!(made.filter(|&is_made| is_made).count(), 1);
    }
}
