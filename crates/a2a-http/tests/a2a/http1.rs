use bytes::Bytes;
use http::{Request, Response};
use meshling_a2a_http::{Body, BodyError, http1};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

/// Sends `request` to a peer that writes `response` and goes. Returns the head that the peer read.
async fn exchange(request: Request<Body>, response: &str) -> (String, Result<Bytes, BodyError>) {
    let (near, mut far) = duplex(4096);
    let peer = async move {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(far.read_u8().await.unwrap());
        }
        far.write_all(response.as_bytes()).await.unwrap();
        far.shutdown().await.unwrap();
        (String::from_utf8(head).unwrap(), far)
    };
    let ((head, _open), response) = tokio::join!(peer, http1::send(near, request));
    (head, response.unwrap().into_body().bytes(10).await)
}

#[tokio::test]
async fn a_request_is_framed_by_its_body_whatever_its_headers_claim() {
    let claiming = || {
        Request::post("/")
            .header("content-length", "99")
            .header("connection", "x-hop")
            .header("x-hop", "1")
    };
    let stream =
        Body::from_stream(futures::stream::iter([Ok::<_, std::io::Error>(Bytes::from("abc"))]));
    for (body, framing) in [
        (Body::default(), "content-length: 0"),
        ("abc".into(), "content-length: 3"),
        (stream, "transfer-encoding: chunked"),
    ] {
        let (head, _) = exchange(claiming().body(body).unwrap(), "HTTP/1.1 204 \r\n\r\n").await;
        assert!(
            head.contains(framing) && !head.contains("99") && !head.contains("x-hop"),
            "{head}"
        );
    }
}

#[tokio::test]
async fn a_body_is_whole_or_an_error() {
    let body = async |response| exchange(Request::new(Body::default()), response).await.1;
    assert_eq!(
        body("HTTP/1.1 103 Early\r\nlink: x\r\n\r\nHTTP/1.1 200 \r\ncontent-length: 2\r\n\r\nok")
            .await
            .unwrap(),
        "ok"
    );
    assert_eq!(body("HTTP/1.1 200 OK\r\n\r\nto the end").await.unwrap(), "to the end");
    assert_eq!(body("HTTP/1.1 200 OK\r\n\r\npast the limit").await, Err(BodyError::TooLarge(10)));
    for cut in [
        "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nabc",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n",
    ] {
        assert!(matches!(body(cut).await, Err(BodyError::Cut(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_gives_up_on_a_head_that_never_ends() {
    let (mut near, far) = duplex(4096);
    near.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert!(http1::serve(far, async |_| Response::new(Body::default())).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_half_closes_gets_a_prompt_answer_and_cancels_a_slow_one() {
    for (seconds, is_answered) in [(1, true), (3, false)] {
        let (mut near, far) = duplex(4096);
        near.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        near.shutdown().await.unwrap();
        let answer = async |_| {
            tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
            Response::new(Body::default())
        };
        assert_eq!(http1::serve(far, answer).await.is_some(), is_answered);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_used_again_only_after_a_whole_and_successful_exchange_and_not_for_long() {
    use std::time::Duration;

    use http1::{ClientStream, IdleStreams};
    use tokio::time::sleep;

    let idle = IdleStreams::default();
    let get = |path| Request::get(path).body(Body::default()).unwrap();
    let start = async |path| {
        let (near, far) = duplex(4096);
        let serving =
            tokio::spawn(http1::serve_with_keep_alive(far, async |request: Request<Body>| {
                match request.uri().path() {
                    "/endless" => Response::new(Body::from_stream(futures::stream::pending::<
                        std::io::Result<_>,
                    >())),
                    "/denied" => http1::text_response(http::StatusCode::FORBIDDEN, "no"),
                    path => Response::new(path.to_owned().into()),
                }
            }));
        (ClientStream::start(near, get(path), &idle).await.unwrap().into_body(), serving)
    };
    let settled = || sleep(Duration::from_millis(1));

    let (body, serving) = start("/first").await;
    assert_eq!(body.bytes(10).await.unwrap(), "/first");
    settled().await;
    let second = idle.take().unwrap().send(get("/second"), &idle).await.unwrap();
    assert_eq!(second.into_body().bytes(10).await.unwrap(), "/second");
    sleep(Duration::from_secs(5)).await;
    assert!(serving.is_finished() && idle.take().is_none());

    start("/denied").await.0.bytes(10).await.unwrap();
    drop(start("/endless").await);
    settled().await;
    assert!(idle.take().is_none());
}

#[tokio::test]
async fn a_listener_passes_no_dot_segment_to_a_server_at_a_url() {
    use meshling_a2a_http::Listening;

    let path = |request: Request<Body>| async move {
        Ok::<_, std::convert::Infallible>(Response::new(Body::from(request.uri().to_string())))
    };
    let server = Listening::on("127.0.0.1:0", tower::service_fn(path)).await.unwrap();
    let root = format!("{}/agent", server.url().trim_end_matches('/'));
    let front = Listening::on("127.0.0.1:0", root.as_str()).await.unwrap();
    let address = front.url().trim_start_matches("http://").trim_end_matches('/').to_owned();
    for (path, status) in
        [("/a..b", 200), ("/../admin", 400), ("/%2e%2E/admin", 400), ("/..%2fadmin", 400)]
    {
        let socket = tokio::net::TcpStream::connect(&address).await.unwrap();
        let request = Request::get(path).header("host", &address).body(Body::default()).unwrap();
        assert_eq!(http1::send(socket, request).await.unwrap().status(), status, "{path}");
    }
}
