//! Logins, refreshes and whose token is used.

use std::{fs, time::Duration};

use futures::future::try_join_all;
use meshling_connections::{
    Error,
    credentials::{Error as Why, Urgency},
};
use serde_json::{Value, json};

use crate::office::{Office, call, log_in};

fn needs_consent<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Credentials(Why::ConsentRequired { .. })))
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_callers_on_two_handles_of_one_store_cause_one_refresh() {
    let office = Office::new("").await;
    let handles = [office.open(&[]).await, office.open(&[]).await];
    log_in(&handles[0], "shared", "ann", &[]).await.unwrap();
    for round in 1..=2 {
        office.pass(3600);
        try_join_all((0..20).map(|n| call(&handles[n % 2], "shared", "who"))).await.unwrap();
        assert_eq!(office.remote.refreshes(), round);
    }
    assert_eq!(handles[1].credentials().logins().await.unwrap()[0].scopes, ["read"]);
}

#[tokio::test]
async fn the_servers_own_resource_goes_with_every_request_unless_it_is_turned_off() {
    for is_sent in [true, false] {
        let office = Office::new("").await;
        let before = office.open(&[]).await;
        let entry = json!({"source": "oauth", "config": if is_sent { json!({}) } else { json!({"resource": false}) }});
        before.credentials().workspace().put_credential("shared", entry).await.unwrap();
        let url: url::Url = log_in(&before, "shared", "ann", &[]).await.unwrap().parse().unwrap();
        office.pass(3600);
        call(&office.open(&[]).await, "shared", "who").await.unwrap();

        let mut sent = vec![
            url.query_pairs()
                .find(|(name, _)| name == "resource")
                .map(|(_, value)| value.into_owned()),
        ];
        sent.extend(
            office
                .remote
                .records
                .lock()
                .token_requests
                .iter()
                .map(|form| form.get("resource").cloned()),
        );
        assert_eq!(sent, vec![is_sent.then(|| office.remote.url.clone()); 3]);
    }
}

#[tokio::test]
async fn a_tool_that_wants_more_asks_for_the_union_and_causes_no_refresh() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    let Err(Error::Credentials(Why::ConsentRequired { scopes, .. })) =
        call(&connections, "shared", "write").await
    else {
        panic!()
    };
    assert_eq!(
        (scopes.join(" "), office.remote.refreshes(), office.remote.count("tools/call")),
        ("read write".into(), 0, 1)
    );
    log_in(&connections, "shared", "ann", &scopes).await.unwrap();
    call(&connections, "shared", "write").await.unwrap();
    assert_eq!(office.remote.records.lock().registrations, 1);
}

#[tokio::test]
async fn a_forgotten_client_registers_again_and_a_refusal_is_never_retried() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    office.remote.records.lock().clients.clear();
    office.pass(3600);
    for _ in 0..3 {
        assert!(needs_consent(call(&connections, "shared", "who").await));
    }
    assert_eq!(
        (office.remote.refreshes(), connections.credentials().clients().await.unwrap().len()),
        (1, 0)
    );
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    call(&connections, "shared", "who").await.unwrap();
}

#[tokio::test]
async fn a_provider_in_trouble_costs_no_login_and_a_short_life_no_refresh_at_each_use() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    let set = |overlay: Value| office.remote.records.lock().overlay = overlay;
    let before_run = async |seconds| {
        connections
            .credentials()
            .refresh_for_run(["key", "shared"], None, Duration::from_secs(seconds))
            .await
    };
    set(json!({"expires_in": 300}));
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    call(&connections, "shared", "who").await.unwrap();
    assert!(!before_run(900).await.unwrap()[0].refreshed && office.remote.refreshes() == 0);

    set(json!({"status": 503}));
    office.pass(200);
    call(&connections, "shared", "who").await.unwrap();
    office.pass(200);
    assert!(matches!(
        call(&connections, "shared", "who").await,
        Err(Error::Credentials(Why::OAuth(_)))
    ));
    set(Value::Null);
    assert!(before_run(900).await.unwrap()[0].refreshed);
}

#[tokio::test]
async fn a_login_inherits_nothing_and_its_end_is_warned_of_a_week_and_a_day_before() {
    const DAY: u64 = 86_400;
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    let warnings = async || {
        connections
            .overview()
            .await
            .expiring
            .iter()
            .map(|expiry| expiry.urgency)
            .collect::<Vec<_>>()
    };
    office.remote.records.lock().overlay = json!({"refresh_token_expires_in": 8 * DAY});
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    for (days, expected) in [(0, &[][..]), (2, &[Urgency::Notice]), (5, &[Urgency::Urgent])] {
        office.pass(days * DAY);
        assert_eq!(warnings().await, expected);
    }
    office.remote.records.lock().overlay = json!({"refresh_token": null});
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    office.pass(3500);
    call(&connections, "shared", "who").await.unwrap();
    assert_eq!(warnings().await, [Urgency::Urgent]);
    office.pass(100);
    assert!(
        needs_consent(call(&connections, "shared", "who").await) && office.remote.refreshes() == 0
    );
}

#[tokio::test]
async fn an_owner_is_never_guessed_and_a_token_goes_only_to_its_own_server() {
    let office = Office::new("  - {id: other, transport: http, endpoint: 'http://127.0.0.1:1/mcp', credentials_ref: diary}").await;
    let connections = office.open(&[]).await;
    for (name, owner) in [("diary", "ann"), ("shared", "ann"), ("shared", "bob")] {
        log_in(&connections, name, owner, &[]).await.unwrap();
    }
    let why =
        async |connections, server| call(connections, server, "who").await.unwrap_err().to_string();
    let (ann, bob) = (connections.as_user("ann"), connections.as_user("bob"));
    let refusal = why(&bob, "diary").await;
    assert!(
        refusal.contains("\"bob\"") && refusal.contains("/whoami") && !refusal.contains("\"ann\""),
        "{refusal}"
    );
    assert!(why(&connections, "diary").await.contains("no caller"));
    assert!(why(&ann, "shared").await.contains("config.owner"));
    assert!(why(&ann, "other").await.contains("goes nowhere else"));

    connections
        .credentials()
        .workspace()
        .put_credential("shared", json!({"source": "oauth", "config": {"owner": "bob"}}))
        .await
        .unwrap();
    assert!(call(&ann, "shared", "who").await.unwrap().starts_with("bob"));
}

#[tokio::test]
async fn a_wrong_or_lost_key_is_named_and_changes_nothing() {
    let office = Office::new("").await;
    let first = office.open(&[]).await;
    log_in(&first, "shared", "ann", &[]).await.unwrap();
    first.close().await;
    let key_file = office.folder.path().join(".swarmkit/oauth.key");
    #[cfg(unix)]
    for file in
        [key_file.clone(), key_file.with_file_name("state/oauth.db")].iter().flat_map(fs::metadata)
    {
        assert_eq!(std::os::unix::fs::PermissionsExt::mode(&file.permissions()) & 0o777, 0o600);
    }
    fs::remove_file(&key_file).unwrap();
    office.pass(3600);
    let before = office.stored();
    for key in ["", &format!("{}=", "A".repeat(43))] {
        let connections = office.open(&[("SWARMKIT_OAUTH_KEY", key)]).await;
        assert!(matches!(
            call(&connections, "shared", "who").await,
            Err(Error::Credentials(Why::Key(_)))
        ));
        assert!(matches!(log_in(&connections, "diary", "bob", &[]).await, Err(Why::Key(_))));
        assert_eq!(connections.credentials().logins().await.unwrap().len(), 1);
        assert!(office.stored() == before && !key_file.exists());
    }
    let connections = office.open(&[]).await;
    assert!(!connections.logout("shared", "ann").await.unwrap().unwrap().revoked_upstream);
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
}
