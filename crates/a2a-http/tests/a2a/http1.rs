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
