use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use axum::Router;
use futures::future::join_all;
use http::{HeaderValue, Request};
use meshling_carrier::Body;
use meshling_swarmd::{
    Admin, Credentials, Swarmd,
    webhook::{Event, Secret},
};
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::fake::*;

fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

/// Its refresh takes a second, and fails the first `failures` times.
fn admin(swarmd: &Swarmd, failures: usize) -> (Router, impl Fn() -> usize + use<>) {
    let runs = Arc::new(AtomicUsize::new(0));
    let count = runs.clone();
    let admin = Admin::new(swarmd).operator_token("op\n").clock(now).on_refresh(async move || {
        let run = count.fetch_add(1, Ordering::Relaxed);
        pass(1).await;
        if run < failures { Err("the password is hunter2".into()) } else { Ok(()) }
    });
    (admin.into_router(), move || runs.load(Ordering::Relaxed))
}

async fn send(router: &Router, request: Request<String>) -> (u16, Value) {
    let response = router.clone().oneshot(request).await.unwrap();
    let (status, body) =
        (response.status().as_u16(), Body::new(response.into_body()).bytes(1000).await.unwrap());
    assert!(!String::from_utf8_lossy(&body).contains("hunter2"));
    (status, serde_json::from_slice(&body).unwrap())
}

fn operator(route: &str, token: &str, body: impl ToString) -> Request<String> {
    Request::post(format!("/admin/{route}"))
        .header("authorization", format!("bearer {token}"))
        .body(body.to_string())
        .unwrap()
}

fn webhook(event: &str, body: &str) -> Request<String> {
    let mut request = Request::post("/admin/webhook").body(body.to_owned()).unwrap();
    *request.headers_mut() =
        Secret::new("whsec").sign(&Event::named(event), body.as_bytes(), now());
    request
}

fn asking_status() -> Request<String> {
    Request::get("/admin/status").body(String::new()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_the_operator_can_configure_and_refresh() {
    let swarmd = Fake::builder(|_| None).0.build().unwrap();
    let ((router, runs), closed) = (admin(&swarmd, 0), Admin::new(&swarmd).into_router());
    let whole =
        json!({"agent_id": "me", "client_secret": "hunter2", "base_url": BASE, "token_url": BASE});
    for route in ["configure", "refresh"] {
        assert_eq!(send(&closed, operator(route, "", &whole)).await.0, 403);
        assert_eq!(send(&router, operator(route, "wrong", &whole)).await.0, 401);
    }
    for (body, status) in [
        (json!({"agent_id": "me", "client_secret": "hunter2"}), 400),
        (
            json!({"agent_id": "", "client_secret": "hunter2", "base_url": BASE, "token_url": BASE}),
            422,
        ),
        (json!({"client_secret": "hunter2"}), 422),
        (json!("hunter2"), 422),
        (json!("x".repeat(1 << 20)), 413),
    ] {
        assert_eq!(send(&router, operator("configure", "op", body)).await.0, status);
    }
    assert_eq!(send(&router, operator("refresh", "op", "")).await.0, 409);
    assert_eq!(
        send(
            &Admin::new(&swarmd).operator_token("op").into_router(),
            operator("refresh", "op", "")
        )
        .await
        .0,
        501
    );
    assert_eq!(
        send(&closed, asking_status()).await,
        (200, json!({"configured": false, "agent_id": null}))
    );

    assert_eq!(
        send(&router, operator("configure", "op", whole)).await,
        (200, json!({"status": "configured", "agent_id": "me"}))
    );
    pass(2).await;
    assert_eq!(
        send(&router, operator("refresh", "op", "")).await,
        (200, json!({"status": "refreshed"}))
    );
    assert_eq!(
        (runs(), send(&closed, asking_status()).await.1),
        (2, json!({"configured": true, "agent_id": "me"}))
    );
}

#[tokio::test(start_paused = true)]
async fn a_webhook_is_checked_in_order() {
    let swarmd = Fake::builder(|_| None).0.build().unwrap();
    let (router, runs) = admin(&swarmd, 0);
    assert_eq!(send(&router, webhook("AGENT_LIFECYCLE", "")).await.0, 409);
    swarmd.configure(Credentials::new("me", "s").urls(BASE, BASE)).unwrap();
    assert_eq!(send(&router, webhook("AGENT_LIFECYCLE", "")).await.0, 503);
    swarmd.configure(credentials()).unwrap();
    swarmd.configure(Credentials::new("me", "rotated")).unwrap();

    let mut garbled = webhook("AGENT_LIFECYCLE", "");
    garbled
        .headers_mut()
        .insert("x-swarmd-signature", HeaderValue::from_bytes("é".as_bytes()).unwrap());
    assert_eq!(send(&router, garbled).await.0, 401);
    assert_eq!(send(&router, webhook("AGENT_LIFECYCLE", &" ".repeat((1 << 20) + 1))).await.0, 413);
    assert_eq!(
        send(&router, webhook("agent_lifecycle", "")).await.1,
        json!({"status": "ignored", "event_type": "agent_lifecycle"})
    );
    let idle = Admin::new(&swarmd).clock(now).into_router();
    assert_eq!(
        send(&idle, webhook("AGENT_LIFECYCLE", "")).await.1,
        json!({"status": "ignored", "reason": "no refresh handler"})
    );
    assert_eq!(runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_webhook_costs_one_late_refresh_and_a_failed_one_may_come_again() {
    let (router, runs) = admin(&Fake::start(|_| None).0, 1);
    let deliver = async || send(&router, webhook("MCP_GRANTS_CHANGED", "not JSON")).await;
    assert_eq!(deliver().await.0, 502);
    assert_eq!(
        deliver().await,
        (200, json!({"status": "ack", "event_type": "MCP_GRANTS_CHANGED"}))
    );
    for _ in 0..5 {
        assert_eq!(deliver().await, (200, json!({"status": "ignored", "reason": "duplicate"})));
    }
    for (wait, expected) in [(4, 2), (2, 3), (60, 3)] {
        pass(wait).await;
        assert_eq!(runs(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn refreshes_asked_for_during_a_run_merge_into_one_more_and_block_nothing() {
    let ((router, runs), start) = (admin(&Fake::start(|_| None).0, 0), Instant::now());
    let meanwhile = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        send(&router, asking_status()).await;
        assert_eq!(start.elapsed().as_millis(), 500);
        join_all((0..20).map(|n| send(&router, webhook("SUBSCRIPTION_CHANGED", &n.to_string()))))
            .await
    };
    let (_, answers) = tokio::join!(send(&router, operator("refresh", "op", "")), meanwhile);
    assert!(answers.iter().all(|(_, answer)| answer["status"] == "ack"));
    assert_eq!((runs(), start.elapsed().as_secs()), (2, 2));
}
