use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use meshling_mcp_relay::{
    Client, Error, FramedTransport, Pool, PoolLimits, Seat, Session, rmcp, serve,
};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::framed::session;

struct Silent;

impl rmcp::ServerHandler for Silent {}

#[tokio::test(start_paused = true)]
async fn only_idle_personal_sessions_make_room_least_recently_used_first() {
    let (pool, opened) = (
        Pool::new(PoolLimits { sessions: 3, processes: 1, idle: Duration::from_mins(15) }),
        AtomicUsize::new(0),
    );
    // The session, and whether it had to be opened.
    let get = async |key: &'static str, seat| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let open = async || {
            opened.store(1, Ordering::Relaxed);
            let [near, far] = <[_; 2]>::from(tokio::io::duplex(4096)).map(|io| {
                FramedTransport::new(
                    Framed::new(io, LengthDelimitedCodec::new()).map_ok(|frame| frame.freeze()),
                )
            });
            tokio::spawn(serve(Silent, far, ()));
            Ok((Session::over_frames(near).await?, ()))
        };
        (
            pool.get(key, seat, |()| true, open).await.unwrap(),
            opened.swap(0, Ordering::Relaxed) == 1,
        )
    };
    let _busy = get("busy", Seat::Personal).await;
    let (shared, personal, process) = (Seat::Shared, Seat::Personal, Seat::PersonalProcess);
    for (key, seat, is_new) in [
        ("all", shared, true),
        ("a", personal, true),
        ("b", personal, true),
        ("a", personal, false),
        ("p", process, true),
        ("a", personal, false),
        ("q", process, true),
        ("a", personal, false),
        ("busy", personal, false),
        ("p", process, true),
        ("b", personal, true),
    ] {
        assert_eq!(get(key, seat).await.1, is_new, "{key}");
    }
    tokio::time::sleep(Duration::from_mins(16)).await;
    pool.sweep();
    for (key, seat, is_new) in
        [("all", shared, false), ("busy", personal, false), ("b", personal, true)]
    {
        assert_eq!(get(key, seat).await.1, is_new, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn past_four_times_its_limit_a_pool_of_busy_sessions_makes_a_caller_wait() {
    let pool = Pool::new(PoolLimits::of(1));
    let get = |key| pool.get(key, Seat::Personal, |()| true, mute_session);
    let mut busy = futures::future::try_join_all((0..4).map(get)).await.unwrap();
    let mut fifth = std::pin::pin!(get(4));
    tokio::time::timeout(Duration::from_mins(1), &mut fifth).await.unwrap_err();
    busy.pop();
    fifth.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_is_replaced_by_the_next_request_and_its_calls_then_fail() {
    let pool = Pool::new(PoolLimits::of(1));
    let get =
        async || Client::new(pool.get((), Seat::Shared, |()| true, mute_session).await.unwrap());
    get().await.call("t", ()).await.unwrap_err();
    let waiting = tokio::spawn(get().await.call("t", ()).into_future());
    tokio::time::sleep(Duration::from_mins(1)).await;
    assert!(!waiting.is_finished());
    get().await;
    assert!(waiting.await.unwrap().unwrap_err().to_string().ends_with("the server had frozen"));
}

/// Its server answers nothing after the opening.
async fn mute_session() -> Result<(Session, ()), Error> {
    let (session, server) = session().await;
    tokio::spawn(server.0.count());
    Ok((session, ()))
}
