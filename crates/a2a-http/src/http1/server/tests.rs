use std::{io, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, stream};
use http::{Request, Response, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::{Reuse, hyper, portable};
use crate::{Body, http1::late_end::LateEnd};

/// Echoes a request, or does what its path names.
async fn answer(request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let chunk = |text: &'static str| Ok(Bytes::from(text));
    let response = Response::builder();
    match head.uri.path() {
        "/chunks" => {
            response.body(Body::from_stream::<io::Error>(stream::iter(["a", "", "bc"].map(chunk))))
        }
        "/cut" => {
            let late_error =
                tokio::time::sleep(Duration::from_millis(1)).map(|()| Err(io::Error::other("cut")));
            response.body(Body::from_stream(futures::StreamExt::chain(
                stream::iter([chunk("a")]),
                late_error.into_stream(),
            )))
        }
        "/never" => std::future::pending().await,
        "/unread" => response.status(403).header("connection", "close").body("no".into()),
        "/204" => response.status(204).body("hidden".into()),
        "/304" => response.status(304).header("content-length", "7").body(Body::default()),
        _ => {
            let length = http_body::Body::size_hint(&body).exact();
            match body.bytes(1 << 20).await {
                Ok(body) => response
                    .body(format!("{} {} {length:?} {body:?}", head.method, head.uri).into()),
                Err(_) => response
                    .status(StatusCode::GONE)
                    .header("connection", "close")
                    .body(Body::default()),
            }
        }
    }
    .unwrap()
}

/// Whether the stream stayed whole, and the sorted lines of each paragraph that the server wrote.
async fn outcome(is_portable: bool, reuse: Reuse, sent: &str) -> (bool, Vec<Vec<String>>) {
    let (mut near, far) = duplex(1 << 20);
    near.write_all(sent.as_bytes()).await.unwrap();
    near.shutdown().await.unwrap();
    let (far, answer) = (LateEnd::new(far), |request| answer(request).boxed());
    let is_whole = match is_portable {
        true => portable::serve(far, reuse, answer).await.is_ok(),
        false => hyper::serve(far, reuse, answer).await.is_ok(),
    };
    let mut written = String::new();
    near.read_to_string(&mut written).await.unwrap();
    let paragraphs = written.split("\r\n\r\n").map(|paragraph| {
        let lines = paragraph
            .split("\r\n")
            .map(|line| if line.starts_with("date: ") { "date" } else { line });
        let mut lines: Vec<String> = lines.map(Into::into).collect();
        lines.sort();
        lines
    });
    (is_whole, paragraphs.collect())
}

#[tokio::test(start_paused = true)]
async fn both_servers_write_the_same_answers() {
    let chunked = "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n";
    let requests = [
        String::new(),
        "GET /a?b=c HTTP/1.1\r\n\r\n".into(),
        "\r\nGET / HTTP/1.1\nhost: x\n\n".into(),
        "GET /1 HTTP/1.1\r\n\r\nGET /2 HTTP/1.1\r\n\r\n".into(),
        "GET /1 HTTP/1.1\r\nConnection: Close\r\n\r\nGET /2 HTTP/1.1\r\n\r\n".into(),
        "HEAD / HTTP/1.1\r\n\r\n".into(),
        "HEAD /chunks HTTP/1.1\r\n\r\n".into(),
        "GET /chunks HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n".into(),
        "GET /cut HTTP/1.1\r\n\r\n".into(),
        "GET /never HTTP/1.1\r\n\r\n".into(),
        "GET /204 HTTP/1.1\r\n\r\n".into(),
        "POST / HTTP/1.1\r\ncontent-length: 2\r\n\r\nhiGET / HTTP/1.1\r\n\r\n".into(),
        "POST / HTTP/1.1\r\ncontent-length: 2\r\ncontent-length: 2\r\n\r\nhi".into(),
        "POST /unread HTTP/1.1\r\ncontent-length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n".into(),
        "POST / HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\nhi".into(),
        format!("POST / HTTP/1.1\r\ncontent-length: 100000\r\n\r\n{}", "x".repeat(100_000)),
        format!(
            "{chunked}1\r\na\r\nA;x=y\r\n0123456789\r\n0\r\ntrailer: 1\r\n\r\nGET / HTTP/1.1\r\n\r\n"
        ),
        "GET / HTTP/1.1\r\nhost".into(),
        "GET / HTTP/1.1\r\nho st: x\r\n\r\n".into(),
        "nonsense\r\n\r\n".into(),
        "POST / HTTP/1.1\r\ncontent-length: +2\r\n\r\nhi".into(),
        "POST / HTTP/1.1\r\ncontent-length: 2\r\ncontent-length: 3\r\n\r\nhi".into(),
        "POST / HTTP/1.1\r\ntransfer-encoding: gzip\r\n\r\n".into(),
        format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(101)),
        format!("GET / HTTP/1.1\r\na: {}\r\n\r\n", "b".repeat(300_000)),
    ];
    for reuse in [Reuse::Never, Reuse::UntilIdle] {
        for sent in &requests {
            let expected = outcome(false, reuse, sent).await;
            assert_eq!(outcome(true, reuse, sent).await, expected, "{sent:.200?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_cut_or_framed_in_two_ways_never_passes_for_whole() {
    let chunked = "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n";
    let cases = [
        ("POST / HTTP/1.1\r\ncontent-length: 3\r\n\r\nhi".to_owned(), "410 Gone"),
        (format!("{chunked}\r\n1\r\na\r\n"), "410 Gone"),
        (format!("{chunked}\r\n1\r\nab\r\n0\r\n\r\n"), "410 Gone"),
        (format!("{chunked}\r\n\r\n\r\n"), "410 Gone"),
        (format!("{chunked}\r\n1\na\r\n0\r\n\r\n"), "410 Gone"),
        (format!("{chunked}\r\n0\r\n{}\r\n", "a: b\r\n".repeat(9000)), "410 Gone"),
        (format!("{chunked}content-length: 5\r\n\r\n0\r\n\r\n"), "400 Bad Request"),
    ];
    for (sent, status) in cases {
        let (is_whole, written) = outcome(true, Reuse::UntilIdle, &sent).await;
        assert_eq!(
            (is_whole, &written[0][0]),
            (false, &format!("HTTP/1.1 {status}")),
            "{sent:.200?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_that_never_ends_is_given_up() {
    let (mut near, far) = duplex(4096);
    near.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert!(portable::serve(far, Reuse::Never, answer).await.is_err());
}
