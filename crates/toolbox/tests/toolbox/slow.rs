//! Servers that are slow, busy or back again, and not broken.

use std::{fs::File, time::Duration};

use meshling_mcp_relay::{Error as McpError, Functions};
use meshling_toolbox::{Error, Toolbox};
use tokio::time::Instant;

use crate::{
    catalog::toolbox,
    failing, names,
    server::{Health, Server},
};

#[tokio::test(start_paused = true)]
async fn a_call_waits_past_the_deadline_for_its_own_server_and_starts_no_other() {
    let servers = ["slow.one", "other"].map(|name| Server::new(name, &["t"]));
    let name = names(&toolbox(&servers[..1]).build().catalog().await)[0].to_owned();
    servers[0].state.lock().opening_takes = Duration::from_secs(12);
    let toolbox = toolbox(&servers).only_for(&name).build();
    assert_eq!(toolbox.call(&name, ()).await.unwrap().text(), "slow.one/t");
    assert_eq!(servers[1].state.lock().openings, 0);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_for_opening_a_session_and_calling_together() {
    let server = Server::new("s", &["t"]);
    let catalog = toolbox([&server]).build().catalog().await;
    server.state.lock().opening_takes = Duration::from_secs(3);
    server.state.lock().call_takes = Duration::from_secs(60);
    let since = Instant::now();
    let limit = Duration::from_secs(20);
    assert!(catalog.call("s__t", ()).timeout(limit).await.unwrap_err().may_have_run());
    assert_eq!(since.elapsed(), limit);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_runs_from_the_listing_or_else_from_its_deadline() {
    let limit = Duration::from_secs(5);
    for (opening, ends_after, was_sent) in [(8, 13, true), (12, 15, true), (20, 15, false)] {
        let server = Server::new("s", &["t"]);
        server.state.lock().opening_takes = Duration::from_secs(opening);
        server.state.lock().call_takes = Duration::from_secs(60);
        let since = Instant::now();
        let error = toolbox([&server]).build().call("s__t", ()).timeout(limit).await.unwrap_err();
        assert!(
            matches!(error, Error::Mcp(McpError::TimedOut { limit: named, sent }) if (named, sent) == (limit, was_sent)),
            "{opening}: {error}"
        );
        assert_eq!(since.elapsed(), Duration::from_secs(ends_after));
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_waits_behind_a_call_is_no_failure() {
    let server = Server::new("s", &["t"]);
    let toolbox = toolbox([&server]).build();
    toolbox.catalog().await;
    server.state.lock().call_takes = Duration::from_secs(30);
    let long = tokio::spawn(toolbox.call("s__t", ()).into_future());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(failing(&toolbox.refresh().await), [""; 0]);
    toolbox.call("s__t", ()).await.unwrap();
    long.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_down_says_why_and_takes_the_first_call_after_it_is_back() {
    let server = Server::new("s", &["t"]);
    let running = toolbox([&server]).build();
    running.catalog().await;
    server.be(Health::Closed);
    running.refresh().await;
    for toolbox in [&running, &toolbox([&server]).build()] {
        let error = toolbox.call("s__t", ()).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            "s is unavailable, so the call was not sent: connection refused"
        );
    }
    server.be(Health::Well);
    running.call("s__t", ()).await.unwrap();
}

#[tokio::test]
async fn pins_that_another_process_keeps_locked_are_a_failure_and_not_a_hang() {
    let folder = tempfile::tempdir().unwrap();
    let lock = File::create(folder.path().join("pins.json.lock")).unwrap();
    lock.lock().unwrap();
    let toolbox =
        Toolbox::builder().source(Functions::new()).pins(folder.path().join("pins.json")).build();
    assert!(toolbox.catalog().await.failures()[0].to_string().contains("held their lock"));
}
