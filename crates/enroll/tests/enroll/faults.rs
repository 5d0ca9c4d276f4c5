//! A control plane that misbehaves: the development one, behind a proxy that a test can bend.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use meshling_dev::DevMesh;
use meshling_enroll::{Enrollment, Error, SavedState};
use meshling_wire::pb;
use prost::Message;
use tempfile::tempdir;
use tokio::{net::TcpListener, sync::Notify};

use crate::{control_plane, newcomer, returning, snapshot};

type Fault = Box<dyn Fn(&str) -> Option<Response> + Send>;

#[derive(Default)]
struct Proxy {
    fault: Mutex<Option<Fault>>,
    refreshed: Notify,
}

impl Proxy {
    async fn before(dev: &DevMesh) -> (Arc<Self>, Enrollment) {
        let (proxy, upstream) = (Arc::<Self>::default(), dev.url().to_owned());
        let this = proxy.clone();
        let forward = async move |request: Request| {
            let (head, body) = request.into_parts();
            if let Some(response) =
                this.fault.lock().unwrap().as_ref().and_then(|fault| fault(head.uri.path()))
            {
                return response;
            }
            let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let answer = client
                .request(head.method, format!("{upstream}{}", head.uri))
                .headers(head.headers)
                .body(body)
                .send()
                .await
                .unwrap();
            if head.uri == "/refresh" {
                this.refreshed.notify_one();
            }
            axum::http::Response::from(answer).into_response()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let enrollment = Enrollment::new(format!("http://{}", listener.local_addr().unwrap()))
            .clock(dev.clock())
            .token(dev.bootstrap_token());
        tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
        (proxy, enrollment)
    }

    fn answer<R: IntoResponse>(
        &self,
        endpoint: &'static str,
        with: impl Fn() -> Option<R> + Send + 'static,
    ) {
        let fault = move |path: &str| {
            (path == endpoint).then(&with).flatten().map(IntoResponse::into_response)
        };
        *self.fault.lock().unwrap() = Some(Box::new(fault));
    }
}

#[tokio::test]
async fn a_busy_control_plane_is_asked_again_but_not_for_ever() {
    let dev = control_plane().await;
    let (proxy, enrollment) = Proxy::before(&dev).await;
    for (busy_for, asked, succeeds) in [(3, 4, true), (1000, 31, false)] {
        let count = Arc::new(AtomicUsize::new(0));
        let counting = count.clone();
        proxy.answer("/enroll", move || {
            (counting.fetch_add(1, Ordering::Relaxed) < busy_for)
                .then_some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]))
        });
        assert_eq!(
            (enrollment.clone().enroll().await.is_ok(), count.load(Ordering::Relaxed)),
            (succeeds, asked)
        );
    }
}

#[tokio::test]
async fn a_stale_challenge_is_signed_again_only_once() {
    let dev = control_plane().await;
    let ((proxy, enrollment), count) = (Proxy::before(&dev).await, Arc::new(AtomicUsize::new(0)));
    let counting = count.clone();
    proxy.answer("/enroll", move || {
        counting.fetch_add(1, Ordering::Relaxed);
        Some((StatusCode::UNAUTHORIZED, "stale or invalid challenge timestamp"))
    });
    assert!(matches!(enrollment.enroll().await, Err(Error::Refused { status: 401, .. })));
    assert_eq!(count.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn answers_that_are_not_the_protocol_are_refused_by_name() {
    let dev = control_plane().await;
    let (proxy, enrollment) = Proxy::before(&dev).await;
    let reason = async || enrollment.clone().enroll().await.unwrap_err().to_string();

    proxy.answer("/enroll", || Some(vec![0; (8 << 20) + 1]));
    assert!(reason().await.contains("limit of 8388608 bytes"));
    proxy.answer("/enroll", || Some("<html>"));
    assert!(reason().await.contains("is this a control plane's URL?"));
    let elsewhere = format!("{}/enroll", dev.url());
    proxy.answer("/enroll", move || Some(Redirect::temporary(&elsewhere)));
    assert!(reason().await.contains("redirects are not followed"));
}

#[tokio::test]
async fn a_policy_with_a_bad_rule_or_an_unknown_field_is_refused_whole() {
    let dev = control_plane().await;
    let (proxy, enrollment) = Proxy::before(&dev).await;
    let member = enrollment.enroll().await.unwrap();
    let encoded = |rules: &[&str]| {
        pb::PolicyConfigGetResponse {
            datalog_rules: rules.iter().map(ToString::to_string).collect(),
        }
        .encode_to_vec()
    };
    for (body, cause) in [
        (encoded(&["a(1) <- true", "a(1);"]), "policy rule 2"),
        ([encoded(&["a(1) <- true"]), vec![0x10, 1]].concat(), "field"),
    ] {
        proxy.answer("/policies", move || Some(body.clone()));
        assert!(member.pull_policy().await.unwrap_err().to_string().contains(cause));
    }
    proxy.answer("/revocations", || Some(StatusCode::NOT_FOUND));
    assert_eq!(member.pull_revocations().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_refreshed_credential_that_does_not_verify_does_not_replace_the_old() {
    let (dev, foreign, dir) = (control_plane().await, control_plane().await, tempdir().unwrap());
    let (proxy, enrollment) = Proxy::before(&dev).await;
    let member = enrollment.clone().state_dir(dir.path()).enroll().await.unwrap();
    let (before, held) = (snapshot(dir.path()), member.credential());

    let anothers = enrollment.enroll().await.unwrap().credential().token().as_bytes().to_vec();
    let foreign = foreign
        .delegate(member.peer_id(), &meshling_dev::Claims::user("x"))
        .unwrap()
        .as_bytes()
        .to_vec();
    for biscuit_token in [b"junk".to_vec(), anothers, foreign] {
        let body = pb::TokenRefreshResponse {
            biscuit_token,
            expire_time: Some(held.expires_at().into()),
            ..Default::default()
        }
        .encode_to_vec();
        proxy.answer("/refresh", move || Some(body.clone()));
        assert!(matches!(member.refresh().await, Err(Error::BadCredential(_))));
        assert_eq!((snapshot(dir.path()), member.credential()), (before.clone(), held.clone()));
    }
}

#[tokio::test]
async fn a_refresh_that_is_cancelled_still_saves_what_it_was_given() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let (proxy, enrollment) = Proxy::before(&dev).await;
    let member = enrollment.state_dir(dir.path()).enroll().await.unwrap();
    let spent = member.credential();
    tokio::select! {
        biased;
        () = proxy.refreshed.notified() => {}
        _ = member.refresh() => panic!("the refresh was not cancelled"),
    }
    member.close().await;
    assert_ne!(
        SavedState::read(dir.path()).await.unwrap().credential.unwrap().token(),
        spent.token()
    );
}

#[tokio::test]
async fn an_unreachable_control_plane_is_named_and_a_good_credential_outlasts_it() {
    let (dev, dir) = (control_plane().await, tempdir().unwrap());
    let member = newcomer(&dev, dir.path()).enroll().await.unwrap();
    let (url, clock, again, before) =
        (dev.url().to_owned(), dev.clock(), returning(&dev, dir.path()), snapshot(dir.path()));
    drop(dev);
    while member.pull_info().await.is_ok() {}

    assert_eq!(again.clone().enroll().await.unwrap().credential(), member.credential());
    let tomorrow = meshling_enroll::Clock::new(move || clock.now() + Duration::from_hours(25));
    for attempt in [again.clock(tomorrow), Enrollment::new(&url).token("mesh-bt-0")] {
        let error = attempt.enroll().await.unwrap_err();
        assert!(
            matches!(&error, Error::Unreachable { url: named, cause } if *named == url && cause.contains("refused")),
            "{error}"
        );
    }
    assert_eq!(snapshot(dir.path()), before);
}

#[tokio::test(start_paused = true)]
async fn connecting_may_take_the_whole_time_of_a_request() {
    // It never answers the TLS handshake.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let enrollment = Enrollment::new(format!("https://{}", silent.local_addr().unwrap()));
    let since = tokio::time::Instant::now();
    let result = enrollment.token("a-token").enroll().await;
    assert!(matches!(result, Err(Error::Unreachable { .. })), "{result:?}");
    assert_eq!(since.elapsed().as_secs(), 30);
}

#[tokio::test]
async fn the_wait_for_approval_outlasts_a_control_plane_that_fails() {
    let dev =
        DevMesh::builder().strict().without_provider().manual_approval().start().await.unwrap();
    let (proxy, enrollment) = Proxy::before(&dev).await;
    let count = Arc::new(AtomicUsize::new(0));
    let counting = count.clone();
    proxy.answer("/enroll/status", move || {
        (counting.fetch_add(1, Ordering::Relaxed) < 3).then_some(StatusCode::BAD_GATEWAY)
    });
    let approving = async { dev.approve(dev.next_pending().await).unwrap() };
    let (member, ()) = tokio::join!(enrollment.poll_interval(Duration::ZERO).enroll(), approving);
    member.unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 4);
}

#[tokio::test]
async fn a_member_that_enrolls_again_takes_no_new_key_while_one_that_it_knows_is_served() {
    let (dev, foreign) = (control_plane().await, control_plane().await);
    let (proxy, enrollment) = Proxy::before(&dev).await;
    let member = enrollment.enroll().await.unwrap();
    let held = member.credential();
    let token = foreign.delegate(member.peer_id(), &meshling_dev::Claims::user("x")).unwrap();
    let its_member = Enrollment::new(foreign.url()).token(foreign.bootstrap_token());
    let key = its_member.enroll().await.unwrap().credential().trusted_keys()[0].to_raw();
    let answer = pb::BootstrapEnrollResponse {
        status: pb::EnrollmentStatus::Approved.into(),
        biscuit_token: token.as_bytes().into(),
        control_plane_public_key: key.into(),
        expire_time: Some(held.expires_at().into()),
        ..Default::default()
    };
    proxy.answer("/enroll", move || Some(answer.encode_to_vec()));

    dev.forget(member.peer_id()).unwrap();
    let error = member.refresh().await.unwrap_err();
    assert!(matches!(error, Error::BadCredential(meshling_authz::Denial::Untrusted)), "{error}");
    assert_eq!(member.credential(), held);
}
