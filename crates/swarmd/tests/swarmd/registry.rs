use std::sync::{Arc, Mutex};

use meshling_swarmd::{AgentDirectory, Error, Visibility};
use serde_json::{Value, json};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn pages_are_followed_odd_rows_are_kept_or_skipped_and_no_content_is_an_error() {
    let list = async |page: fn(u8) -> Value| {
        let (swarmd, fake) = Fake::start(move |seen| {
            ok(page(seen.nth as u8)).filter(|_| seen.name() == "subscriptions")
        });
        let listed = swarmd.subscriptions().await;
        assert!(
            fake.seen("subscriptions")
                .iter()
                .all(|seen| seen.url.ends_with(&format!("?page={}&size=100", seen.nth)))
        );
        listed
    };
    assert_eq!(
        list(|page| json!({"content": [agent_row(page, "a")], "totalPages": 100}))
            .await
            .unwrap()
            .len(),
        100
    );
    assert_eq!(
        list(|_| json!({"content": [agent_row(1, "a")], "totalPages": null})).await.unwrap().len(),
        1
    );
    assert!(
        matches!(list(|_| json!({"content": [], "totalPages": 101})).await, Err(Error::BadAnswer(why)) if why.contains("100 pages"))
    );
    assert!(matches!(list(|_| json!({"totalPages": 1})).await, Err(Error::BadAnswer(_))));

    let odd = |_| json!([{"agentId": id(1), "name": "a", "description": null, "agentCardUrl": CARD, "visibility": "NEW", "x": 1}, {"name": "no ID"}]);
    assert!(
        matches!(&list(odd).await.unwrap()[..], [kept] if kept.description.is_empty() && kept.visibility == Some(Visibility::Unknown))
    );
}

#[tokio::test(start_paused = true)]
async fn grants_are_asked_for_with_the_relays_token_and_then_with_the_platforms() {
    for (refusal, tokens) in [
        (403, &["Bearer mcp-0", "Bearer api-1"][..]),
        (401, &["Bearer mcp-0", "Bearer mcp-1", "Bearer api-2"]),
    ] {
        let (swarmd, fake) = Fake::start(move |seen| {
            status(refusal).filter(|_| seen.header("authorization").contains("mcp"))
        });
        let error = swarmd.mcp("absent").await.unwrap_err();
        assert!(matches!(error, Error::Unknown { .. }), "{error}");
        assert_eq!(fake.headers("mcp-subscriptions", "authorization"), tokens);
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_swaps_before_it_calls_back_and_outlasts_failures() {
    let (swarmd, fake) = Fake::start(|seen| match (seen.name(), seen.nth) {
        ("subscriptions", 0 | 1) => ok(json!([agent_row(1, "a"), agent_row(2, "a")])),
        ("subscriptions", 2 | 4..) => status(400),
        ("subscriptions", _) => ok(json!([agent_row(2, "a"), agent_row(3, "b")])),
        _ => None,
    });
    let (plain, changes) = (AgentDirectory::new(&swarmd), Arc::new(Mutex::new(Vec::new())));
    let (view, log) = (plain.clone(), changes.clone());
    let directory = plain.on_change(move |change| {
        log.lock().unwrap().push((
            change.added.len(),
            change.removed.len(),
            view.get("a").unwrap().agent_id,
        ));
        panic!("on purpose");
    });
    directory.start().await;
    directory.start().await;
    pass(130).await;
    assert_eq!(directory.agents().len(), 2);
    pass(60).await;
    directory.close().await;
    pass(600).await;

    assert_eq!(fake.times("subscriptions"), [0, 60, 120, 180]);
    assert_eq!(*changes.lock().unwrap(), [(2, 0, id(1)), (1, 1, id(2))]);
    assert!(matches!(directory.refresh().await, Err(Error::Api { status: 400, .. })));
}
