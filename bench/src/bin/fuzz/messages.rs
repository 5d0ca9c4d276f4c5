//! MCP's message layer: as JSON, as a server's input, and as an answer to a client.

use std::{convert::Infallible, io::Cursor, sync::Arc};

use bytes::Bytes;
use futures::{
    StreamExt,
    future::{BoxFuture, ready},
    stream,
};
use meshling_carrier::{Body, sse};
use meshling_mcp_relay::{
    Client, FramedTransport, Handlers, Json, Object, Session,
    server::{Request, RpcError, Server, Service},
};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::RUNTIME;

/// Small, so that lines past it are tried too.
const LIMIT: usize = 600;
const LAST_REQUEST: &str = "\n{\"jsonrpc\":\"2.0\",\"id\":\"the last\",\"method\":\"ping\"}\n";

pub(crate) fn run(bytes: &[u8]) {
    as_json(bytes);
    RUNTIME.block_on(async {
        to_a_server(bytes).await;
        to_a_client(bytes).await;
        as_events(bytes).await;
    });
}

/// No view of it, and no rewriting, changes its value.
fn as_json(bytes: &[u8]) {
    let Some(json) = str::from_utf8(bytes).ok().and_then(|text| text.parse::<Json>().ok()) else {
        return;
    };
    let value = |json: Json| json.as_str().parse::<Json>().unwrap().parse::<Value>().ok();
    let rewritten = [
        json.to_object().map(Json::from),
        json.to_items().map(Json::from_iter),
        Some(json.clone().with_whole_characters()),
        Some(format!("{json:#}").parse().unwrap()),
    ];
    for other in rewritten.into_iter().flatten() {
        assert_eq!(value(other), value(json.clone()));
    }
}

struct Echo;

impl Service for Echo {
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Object, RpcError>> {
        Box::pin(ready(Ok(request.portable_params())))
    }

    fn for_client(&self, _: Handlers) -> Arc<dyn Service> {
        Arc::new(Self)
    }
}

/// The server writes only messages, and answers the request that follows, whatever came before it.
async fn to_a_server(bytes: &[u8]) {
    let input = Cursor::new([bytes, LAST_REQUEST.as_bytes()].concat());
    let (output, mut written) = tokio::io::duplex(1 << 16);
    let server = Server::new(Echo);
    let mut text = String::new();
    let serving = server.serve(FramedTransport::on_lines(input, output, LIMIT));
    tokio::join!(serving, written.read_to_string(&mut text)).1.unwrap();
    for line in text.lines() {
        let message = line.parse::<Json>().unwrap().to_object().unwrap();
        let kinds = ["method", "result", "error"].iter().filter(|kind| message.get(kind).is_some());
        assert_eq!(kinds.count(), 1, "{line}");
    }
    assert!(text.contains(r#""id":"the last""#));
}

/// The client's request ends, and every view can be taken of what it gives.
async fn to_a_client(bytes: &[u8]) {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(near);
    let serving = async {
        let (requests, mut answers) = tokio::io::split(far);
        let mut requests = BufReader::new(requests).lines();
        requests.next_line().await?;
        answers
            .write_all(
                b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"protocolVersion\":\"2025-11-25\"}}\n",
            )
            .await?;
        for _ in ["initialized", "call", "list"] {
            requests.next_line().await?;
        }
        answers.write_all(bytes).await
    };
    let asking = async {
        let session = Session::over_frames(FramedTransport::on_lines(input, output, LIMIT)).await;
        let client = Client::new(session.unwrap());
        let (result, _tools) =
            tokio::join!(biased; client.call("t", ()).into_future(), client.tools());
        if let Ok(result) = result {
            result.json().as_str().parse::<Json>().unwrap();
            serde_json::to_string(&result).unwrap();
            result.parse::<Value>().ok();
        }
    };
    tokio::join!(serving, asking).0.ok();
}

/// However the bytes are cut up, the events are the same.
async fn as_events(bytes: &[u8]) {
    let read = async |size| {
        let chunks: Vec<_> =
            bytes.chunks(size).map(Bytes::copy_from_slice).map(Ok::<_, Infallible>).collect();
        let events = sse::read(Body::from_stream(stream::iter(chunks)), LIMIT);
        events.take_while(|event| ready(event.is_ok())).collect::<Vec<_>>().await
    };
    assert_eq!(read(usize::MAX).await, read(3).await);
}
