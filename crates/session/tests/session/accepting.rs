use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{Extension, Router, extract::Request, routing};
use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, future::join_all};
use meshling_a2a_http::{Body, BodyError};
use meshling_carrier::HeadTimeout;
use meshling_carrier::Outcome;
use meshling_dev::Claims;
use meshling_session::{Caller, Error};
use meshling_wire::{frame::FrameError, names, path::PathError};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
};
use tower::ServiceExt;

use crate::support::{RawPeer, agent_url, bare_mesh, get, soon, text, two_members};

fn counting() -> (Router, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    (
        Router::new().fallback(async move || counted.fetch_add(1, Ordering::SeqCst).to_string()),
        count,
    )
}

/// Sends each request's body back as it arrives.
fn mirror() -> Router {
    Router::new().fallback(async |request: Request| request.into_body())
}

type Feed = mpsc::UnboundedSender<Result<Bytes, std::io::Error>>;

fn fed_body() -> (Feed, Body) {
    let (feed, chunks) = mpsc::unbounded();
    (feed, Body::from_stream(chunks))
}

#[tokio::test]
async fn refusals_come_in_the_meshs_order_and_words() {
    let dev = bare_mesh().await;
    let (agent, raw, (handler, count)) =
        (dev.join().await.unwrap(), RawPeer::join(&dev).await, counting());
    agent.accept_a2a("agent", handler).await.unwrap();
    let (connection, anothers) = (raw.connect(&agent).await, agent.token().to_base64());
    for (path, token, status, words) in [
        ("/a2a/agent/../x", "", 400, "Invalid path"),
        ("/a2a/agent/%2e%2e", "$TOKEN", 400, "Invalid path"),
        ("/a2a", "", 400, "Invalid path"),
        ("/ftp/agent", "", 400, "Invalid service type"),
        ("/a2a/agent", "", 401, "Missing X-Mesh-Biscuit header"),
        ("/a2a/agent", "-_-_", 400, "Invalid X-Mesh-Biscuit encoding"),
        ("/a2a/agent", "anVuaw==", 403, "Authorization failed"),
        ("/a2a/other", &anothers, 403, "Authorization failed"),
        ("/a2a/other", "$TOKEN", 404, "Service not found"),
        ("/mcp/agent", "$TOKEN", 404, "Service not found"),
    ] {
        let response =
            raw.http(&connection, &format!("GET {path} HTTP/1.1\r\nx-mesh-biscuit: {token}")).await;
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}"))
                && response.ends_with(&format!("\r\n\r\n{words}\n")),
            "{path}: {response}"
        );
        assert!(response.contains("text/plain; charset=utf-8"));
    }
    assert_eq!(count.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_handler_is_told_the_verified_caller_and_nothing_that_the_caller_claims() {
    let dev = bare_mesh().await;
    let (agent, raw) = (dev.join().await.unwrap(), RawPeer::join(&dev).await);
    let describe = async |Extension(caller): Extension<Caller>, request: Request| {
        let headers: serde_json::Map<_, _> = request
            .headers()
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
            .collect();
        json!({"uri": request.uri().to_string(), "principal": caller.principal(), "headers": headers}).to_string()
    };
    agent.accept_a2a("agent", Router::new().fallback(describe)).await.unwrap();

    let claims = "x-peer-id: me\r\nx_peer_id: me\r\nx-mesh-principal: root\r\ncookie: c\r\nconnection: hop\r\nhop: 1\r\nauthorization: kept";
    let response = raw
        .http(
            &raw.connect(&agent).await,
            &format!("GET /a2a/agent?q=1 HTTP/1.1\r\nx-mesh-biscuit: $TOKEN\r\n{claims}"),
        )
        .await;
    let headers = json!({"authorization": "kept", "x-peer-id": raw.id(), "x-mesh-principal": format!("node:{}", raw.id()), "x-mesh-roles": "mesh:role:node", "x-mesh-no-trailing-slash": "true"});
    let seen: Value = response.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
    assert_eq!(seen, json!({"uri": "/?q=1", "principal": null, "headers": headers}));

    let ann = dev.member().jwt(dev.issue_jwt(&Claims::user("ann")).unwrap()).join().await.unwrap();
    let seen: Value =
        text(get(&ann, agent.peer_id(), "/a%20b").await.unwrap()).await.parse().unwrap();
    assert_eq!(
        [&seen["uri"], &seen["principal"], &seen["headers"]["x-mesh-principal"]],
        ["/a%20b", "ann", "ann"]
    );
}

#[tokio::test]
async fn a_caller_whose_credential_has_expired_is_refused_on_its_open_connection() {
    let dev = bare_mesh().await;
    let (agent, (handler, count)) = (dev.join().await.unwrap(), counting());
    agent.accept_a2a("agent", handler).await.unwrap();
    dev.set_credential_lifetime(Duration::from_hours(1));
    let raw = RawPeer::join(&dev).await;
    let (connection, request) =
        (raw.connect(&agent).await, "GET /a2a/agent/x HTTP/1.1\r\nx-mesh-biscuit: $TOKEN");
    assert!(raw.handshake(&connection).await.unwrap().success);
    assert!(raw.http(&connection, request).await.starts_with("HTTP/1.1 200"));

    dev.advance(Duration::from_hours(2));
    assert_eq!(raw.handshake(&connection).await.err(), Some(FrameError::Closed));
    assert!(raw.http(&connection, request).await.starts_with("HTTP/1.1 403"));
    assert_eq!((count.load(Ordering::SeqCst), agent.authenticated_peers()), (1, vec![]));
}

#[tokio::test]
async fn two_hundred_requests_at_once_each_get_an_answer_or_a_busy_reply() {
    let dev = bare_mesh().await;
    let caller = dev.join().await.unwrap();
    for (limit, served) in [(1024, 200), (50, 50)] {
        let agent = dev
            .member()
            .tune(|tuning| tuning.limits.concurrent_requests = limit)
            .join()
            .await
            .unwrap();
        // No handler returns until every request has either reached one or been turned away.
        let everyone = Arc::new(tokio::sync::Barrier::new(200));
        let waiting = everyone.clone();
        agent
            .accept_a2a(
                "agent",
                Router::new().fallback(async move || waiting.wait().await.is_leader().to_string()),
            )
            .await
            .unwrap();
        let request = async |_| {
            let response = get(&caller, agent.peer_id(), "/x").await.unwrap();
            if response.status() == 200 {
                return 1;
            }
            assert_eq!(
                (
                    response.status().as_u16(),
                    text(response).await.contains("limit of 50 requests at once")
                ),
                (429, true)
            );
            everyone.wait().await;
            0
        };
        assert_eq!(soon(join_all((0..200).map(request))).await.iter().sum::<usize>(), served);
    }
}

#[tokio::test]
async fn calls_past_the_stream_limit_queue_and_cancelled_ones_give_their_slots_back() {
    let dev = bare_mesh().await;
    let (caller, agent) = (
        dev.member().tune(|tuning| tuning.transport.max_streams = 5).join().await.unwrap(),
        dev.join().await.unwrap(),
    );
    let (entered, release) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (enter, wait) = (entered.clone(), release.clone());
    let hold = async move || {
        enter.add_permits(1);
        drop(wait.acquire().await);
    };
    agent.accept_a2a("agent", mirror().route("/hold", routing::get(hold))).await.unwrap();
    let (id, (feed, body)) = (agent.peer_id(), fed_body());
    let mut long = caller
        .http()
        .send(Request::post(agent_url(id, "/long")).body(body).unwrap())
        .await
        .unwrap()
        .into_body()
        .into_stream();

    let start = |_| {
        let caller = caller.clone();
        tokio::spawn(async move { get(&caller, id, "/hold").await.unwrap().status() })
    };
    let mut calls: Vec<_> = (0..20).map(start).collect();
    soon(entered.acquire_many(4)).await.unwrap().forget();
    let impatient = Request::get(agent_url(id, "/hold"))
        .extension(HeadTimeout(Duration::from_millis(1)))
        .body("")
        .unwrap();
    assert_eq!(caller.http().send(impatient).await.unwrap_err().outcome(), Outcome::NeverSent);

    calls.drain(..10).for_each(|call| call.abort());
    soon(entered.acquire_many(4)).await.unwrap().forget();
    release.close();
    assert!(soon(join_all(calls)).await.into_iter().all(|status| status.unwrap() == 200));

    feed.unbounded_send(Ok("still here".into())).unwrap();
    assert_eq!(long.next().await.unwrap().unwrap(), "still here");
}

#[tokio::test]
async fn bodies_stream_both_ways_to_a_service_and_to_a_url_and_a_cut_is_an_error() {
    let dev = bare_mesh().await;
    let (caller, agent) = two_members(&dev).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let forwarded = agent
        .accept_a2a("far", format!("http://{}", listener.local_addr().unwrap()))
        .await
        .unwrap();
    tokio::spawn(axum::serve(listener, mirror()).into_future());

    for url in [agent.accept_a2a("near", mirror()).await.unwrap().url(), forwarded.url()] {
        for is_whole in [true, false] {
            let (feed, body) = fed_body();
            feed.unbounded_send(Ok("one".into())).unwrap();
            let mut chunks = caller
                .http()
                .oneshot(Request::post(&url).body(body).unwrap())
                .await
                .unwrap()
                .into_body()
                .into_stream();
            assert_eq!(chunks.next().await.unwrap().unwrap(), "one");
            feed.unbounded_send(Ok("two".into())).unwrap();
            assert_eq!(chunks.next().await.unwrap().unwrap(), "two");
            if !is_whole {
                feed.unbounded_send(Err(std::io::ErrorKind::Other.into())).unwrap();
            }
            drop(feed);
            assert_eq!(
                chunks.next().await.map(|cut| matches!(cut, Err(BodyError::Cut(_)))),
                (!is_whole).then_some(true)
            );
        }
    }
}

#[tokio::test]
async fn dropping_a_response_stops_its_handler_and_a_failing_backend_is_a_plain_error() {
    let dev = bare_mesh().await;
    let ((caller, agent), (feeds, mut fed)) =
        (two_members(&dev).await, tokio::sync::mpsc::unbounded_channel());
    let handler = tower::service_fn(move |request: Request<Body>| {
        assert_ne!(request.uri(), "/panic", "this panic is the test");
        let (mut running, stopped) = tokio::sync::oneshot::channel::<()>();
        feeds.send(async move { running.closed().await }).unwrap();
        async {
            Ok::<_, Infallible>(http::Response::new(
                Body::from_stream(futures::stream::pending::<Result<_, Infallible>>())
                    .holding(stopped),
            ))
        }
    });
    agent.accept_a2a("agent", handler).await.unwrap();
    drop(get(&caller, agent.peer_id(), "/endless").await.unwrap());
    soon(fed.recv().await.unwrap()).await;
    assert_eq!(get(&caller, agent.peer_id(), "/panic").await.unwrap().status(), 500);

    let unused = tokio::net::TcpSocket::new_v4().unwrap();
    unused.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let down =
        agent.accept_a2a("down", format!("http://{}", unused.local_addr().unwrap())).await.unwrap();
    let response = caller.http().send(Request::post(down.url()).body("").unwrap()).await.unwrap();
    assert_eq!(
        (response.status().as_u16(), text(response).await.as_str()),
        (503, "Service Unavailable\n")
    );
    assert!(matches!(agent.accept_a2a("typo", "localhost:8080").await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn an_unframed_body_is_whole_after_an_end_and_an_error_after_a_reset() {
    let dev = bare_mesh().await;
    let (caller, raw) = (dev.join().await.unwrap(), RawPeer::join(&dev).await);
    raw.welcome(names::AUTH_PROTOCOL, async |stream| stream.finish().await);
    raw.host.handle(names::HTTP_PROTOCOL, async |_, mut stream| {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
        if !head.starts_with(b"GET /inference/llm/silent") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\ndata").await.unwrap();
        }
        if head.starts_with(b"GET /inference/llm/end") {
            stream.finish().await;
        }
    });
    let url = meshling_session::HttpClient::url(raw.id(), "inference://llm").unwrap();
    let get = async |path| {
        caller.http().send(Request::get(format!("{url}{path}")).body("").unwrap()).await
    };
    assert_eq!(text(get("/end").await.unwrap()).await, "data");
    assert!(matches!(
        get("/reset").await.unwrap().into_body().bytes(100).await,
        Err(BodyError::Cut(_))
    ));
    assert!(get("/silent").await.unwrap_err().may_have_run());
}

#[tokio::test]
async fn an_unsafe_path_or_a_missing_label_fails_before_anything_is_sent() {
    let dev = bare_mesh().await;
    let ((caller, agent), (handler, count)) = (two_members(&dev).await, counting());
    agent.accept_a2a("agent", handler).await.unwrap();
    for path in ["/../../mcp/calc", "/%2e%2e/x", "/a%2F..%2Fb"] {
        assert!(matches!(
            get(&caller, agent.peer_id(), path).await,
            Err(Error::Path(PathError::Unsafe(_)))
        ));
    }
    assert!(matches!(
        caller.http().send(Request::get("http://mesh/x").body("").unwrap()).await,
        Err(Error::Invalid(_))
    ));
    for required in ["region=eu", "region"] {
        let request = Request::get(agent_url(agent.peer_id(), "/x"))
            .header(names::REQUIRED_LABELS_HEADER, required);
        assert_eq!(
            caller.http().send(request.body("").unwrap()).await.unwrap_err().outcome(),
            Outcome::NeverSent
        );
    }
    assert_eq!(count.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn policy_decides_on_the_path_as_a_backend_reads_it() {
    use meshling_session::{Task, TaskRule};

    let dev = bare_mesh().await;
    let (caller, agent) = two_members(&dev).await;
    let path = async |request: axum::extract::Request| request.uri().to_string();
    agent.accept_a2a("agent", Router::new().fallback(path)).await.unwrap();
    let rule = TaskRule::services(["a2a://agent"]).paths(["/admin", "/models/*"]);
    let narrowed = caller.attenuate(&Task::new("some").allow(rule)).unwrap();

    for (path, status) in [
        ("/%61dmin", 200),
        ("/models/org%2Fname", 200),
        ("/models/what%3F", 200),
        ("/%2561dmin", 403),
        ("/models%2fx", 403),
    ] {
        let response = get(&narrowed, agent.peer_id(), path).await.unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(text(response).await == path, status == 200, "{path}");
    }
    assert!(get(&caller, agent.peer_id(), "/models/..%2fadmin").await.is_err());
}
