use futures::future::join_all;
use http::StatusCode;
use meshling_connections::{Error, credentials::Error as Why};
use serde_json::json;

use crate::office::{Office, call, log_in};

#[tokio::test]
async fn a_forgotten_session_is_opened_again_once_and_leaves_the_login_alone() {
    for status in [StatusCode::NOT_FOUND, StatusCode::UNAUTHORIZED] {
        let office = Office::new("").await;
        let (connections, remote) = (office.open(&[]).await, &office.remote);
        log_in(&connections, "shared", "ann", &[]).await.unwrap();
        call(&connections, "shared", "who").await.unwrap();
        remote.records.lock().forgotten = Some(status);
        remote.records.lock().sessions.clear();

        assert!(
            join_all((0..10).map(|_| call(&connections, "shared", "who")))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert!(remote.count("initialize") == 2 && remote.count("tools/call") <= 21);
        remote.records.lock().forgets_at_once = true;
        assert!(!call(&connections, "shared", "who").await.unwrap_err().may_have_run());
        assert_eq!((remote.count("initialize"), remote.refreshes()), (3, 0));
        assert!(!connections.credentials().logins().await.unwrap()[0].needs_login);
    }
}

#[tokio::test]
async fn every_refusal_of_the_modern_revision_falls_back_but_a_401_goes_to_authorization() {
    let error = |id, code: i64| json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no"}});
    let refusals = [
        (200, error(Some(1), -32601)),
        (200, error(Some(1), -32600)),
        (400, error(None, -32000)),
        (404, json!("")),
        (405, json!("")),
        (401, json!("")),
    ];
    for refusal in refusals {
        let (office, is_401) = (Office::new("").await, refusal.0 == 401);
        let connections = office.open(&[]).await;
        log_in(&connections, "shared", "ann", &[]).await.unwrap();
        office.remote.records.lock().probe = Some(refusal);
        let result = call(&connections, "shared", "who").await;
        assert!(
            if is_401 {
                matches!(result, Err(Error::Credentials(Why::ConsentRequired { .. })))
            } else {
                result.is_ok()
            },
            "{result:?}"
        );
        let sessions = office.remote.records.lock().sessions.len();
        assert_eq!((sessions, office.remote.refreshes()), if is_401 { (0, 1) } else { (1, 0) });
    }
}

#[tokio::test]
async fn a_refused_token_is_refreshed_once_and_a_deleted_one_is_used_no_more() {
    let office = Office::new("").await;
    let (connections, elsewhere) = (office.open(&[]).await, office.open(&[]).await);
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    call(&connections, "shared", "who").await.unwrap();
    office.remote.records.lock().tokens.retain(|token, _| token.contains("refresh"));
    assert!(
        join_all((0..10).map(|_| call(&connections, "shared", "who")))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(office.remote.refreshes(), 1);

    assert!(elsewhere.logout("shared", "ann").await.unwrap().unwrap().revoked_upstream);
    assert!(matches!(
        call(&connections, "shared", "who").await,
        Err(Error::Credentials(Why::NotConnected { .. }))
    ));
    let revoked = office.remote.records.lock().revoked[0].clone();
    assert_eq!(
        (&*revoked["token"], &*revoked["client_secret"]),
        ("SECRET-refresh-2", "SECRET-client")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn users_never_see_each_others_session_or_token_however_few_sessions_there_may_be() {
    for (limit, users) in [("64", 2), ("2", 5)] {
        let office = Office::new("").await;
        let connections = office.open(&[("SWARMKIT_PER_USER_SESSION_MAX", limit)]).await;
        for user in 0..users {
            log_in(&connections, "diary", &user.to_string(), &[]).await.unwrap();
        }
        let calls = (0..400).map(|n| {
            let (user, connections) = (n % users, connections.as_user(&(n % users).to_string()));
            tokio::spawn(async move {
                assert_eq!(
                    call(&connections, "diary", "who").await.unwrap(),
                    format!("{user} in a session of {user}")
                )
            })
        });
        futures::future::try_join_all(calls).await.unwrap();
        assert!(users > 2 || office.remote.count("initialize") == 2);
    }
}

#[tokio::test]
async fn a_permission_is_checked_before_anything_is_called() {
    let rules = "permission: readonly, permission_overrides: {free: open, look2: strict}, effects: {said: read, look2: read}";
    let office = Office::new(&format!(
        "  - {{id: careful, transport: http, endpoint: URL/mcp, credentials_ref: shared, {rules}}}"
    ))
    .await;
    let connections = office.open(&[]).await;
    log_in(&connections, "shared", "ann", &[]).await.unwrap();
    for (tool, is_allowed) in [
        ("look", true),
        ("said", true),
        ("free", true),
        ("who", false),
        ("absent", false),
        ("look2", false),
    ] {
        assert_eq!(
            !matches!(call(&connections, "careful", tool).await, Err(Error::Forbidden(_))),
            is_allowed,
            "{tool}"
        );
    }
    assert!(
        connections
            .mcp("careful")
            .await
            .unwrap()
            .raw("tools/call", json!({"name": "who"}))
            .await
            .is_err()
    );
    assert_eq!(office.remote.count("tools/call"), 3);
}

#[tokio::test]
async fn a_toolbox_lists_and_calls_a_per_user_server_as_each_user() {
    let office = Office::new("").await;
    let connections = office.open(&[]).await;
    for (credential, owner) in [("shared", "ann"), ("diary", "ann"), ("diary", "bob")] {
        log_in(&connections, credential, owner, &[]).await.unwrap();
    }
    let toolbox = meshling_toolbox::Toolbox::builder().source(connections.clone()).build();
    for user in ["ann", "bob"] {
        let answer = toolbox.as_user(user).call("diary__who", ()).await.unwrap();
        assert_eq!(answer.text(), format!("{user} in a session of {user}"));
    }
    let eve = toolbox.as_user("eve");
    for catalog in [toolbox.catalog().await, eve.catalog().await] {
        assert!(catalog.get("diary__who").is_err() && catalog.get("shared__who").is_ok());
        assert_eq!(catalog.failures()[0].source, "workspace:diary");
    }
    log_in(&connections, "diary", "eve", &[]).await.unwrap();
    assert_eq!(
        eve.refresh().await.call("diary__who", ()).await.unwrap().text(),
        "eve in a session of eve"
    );
}
