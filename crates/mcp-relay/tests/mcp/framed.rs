//! The client and the server, each against a script at the other end of a pipe.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use meshling_carrier::Outcome;
use meshling_mcp_relay::{
    Client, Error, FramedTransport, Gate, MAX_MESSAGE, Refusal, Session, Step, rmcp, serve,
};
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub(crate) struct Script(pub(crate) Framed<DuplexStream, LengthDelimitedCodec>);

impl Script {
    pub(crate) fn pair() -> (FramedTransport, Self) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let framed = |io| Framed::new(io, LengthDelimitedCodec::new());
        (FramedTransport::new(framed(near).map_ok(|frame| frame.freeze())), Self(framed(far)))
    }

    pub(crate) async fn hear(&mut self) -> Value {
        serde_json::from_slice(&self.0.next().await.unwrap().unwrap()).unwrap()
    }

    pub(crate) async fn write(&mut self, frame: impl Into<Vec<u8>>) {
        self.0.send(Bytes::from(frame.into())).await.unwrap();
    }

    pub(crate) async fn say(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(message.to_string()).await;
    }

    pub(crate) async fn reply(&mut self, result: Value) -> Value {
        let request = self.hear().await;
        self.say(json!({"id": request["id"], "result": result})).await;
        request
    }

    pub(crate) async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.say(json!({"id": 1, "method": method, "params": params})).await;
        self.hear().await
    }
}

#[tokio::test]
async fn each_write_to_a_broken_stream_is_an_error() {
    use rmcp::{RoleServer, transport::Transport};
    let (mut transport, _) = Script::pair();
    for _ in 0..3 {
        let answer =
            serde_json::from_value(json!({"jsonrpc": "2.0", "id": 1, "result": {}})).unwrap();
        let sent = Transport::<RoleServer>::send(&mut transport, answer).await;
        assert!(matches!(sent, Err(Error::Interrupted(_))));
    }
}

pub(crate) async fn client() -> (Client, Script) {
    let (session, server) = session().await;
    (Client::new(session), server)
}

pub(crate) async fn session() -> (Session, Script) {
    let (transport, mut server) = Script::pair();
    let info = json!({"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}});
    let (session, opening) = tokio::join!(Session::over_frames(transport), server.reply(info));
    assert_eq!(
        (&opening["method"], &opening["params"]["protocolVersion"]),
        (&json!("initialize"), &json!("2025-11-25"))
    );
    assert_eq!(server.hear().await["method"], "notifications/initialized");
    (session.unwrap(), server)
}

pub(crate) fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

#[tokio::test]
async fn progress_arrives_in_order_and_before_the_result() {
    let ((client, mut server), seen) = (client().await, Arc::new(Mutex::new(Vec::new())));
    let record = seen.clone();
    let call = client
        .call("slow", ())
        .on_progress(move |progress| record.lock().unwrap().push(progress.done as u32));
    let (result, ()) = tokio::join!(call.into_future(), async {
        let request = server.hear().await;
        for (token, done) in (0..50)
            .map(|n| (request["params"]["_meta"]["progressToken"].clone(), n))
            .chain([(json!("other"), 99)])
        {
            server.say(json!({"method": "notifications/progress", "params": {"progressToken": token, "progress": done}})).await;
        }
        server.say(json!({"id": request["id"], "result": text("[1, 2]")})).await;
    });
    assert_eq!(result.unwrap().parse::<Vec<u8>>().unwrap(), [1, 2]);
    assert_eq!(*seen.lock().unwrap(), (0..50).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_is_cancelled_at_the_server() {
    let (client, mut server) = client().await;
    let error = client.call("slow", ()).timeout(Duration::from_secs(5)).await.unwrap_err();
    assert!(matches!(error, Error::TimedOut { sent: true, .. }) && error.may_have_run());
    let (request, notice) = (server.hear().await, server.hear().await);
    assert_eq!(
        (&notice["method"], &notice["params"]["requestId"]),
        (&json!("notifications/cancelled"), &request["id"])
    );
}

#[tokio::test]
async fn errors_tell_never_sent_refused_and_may_have_run_apart() {
    let (client, mut server) = client().await;
    assert!(matches!(client.call("t", [1]).await, Err(Error::Arguments(_))));
    let too_large = client.call("t", json!({"text": "x".repeat(MAX_MESSAGE)})).await.unwrap_err();
    assert!(matches!(too_large, Error::TooLarge(_)) && too_large.outcome() == Outcome::NeverSent);

    for (code, outcome) in
        [(1001, Outcome::Refused), (-32602, Outcome::Refused), (-32603, Outcome::MayHaveRun)]
    {
        let (result, ()) = tokio::join!(client.call("t", ()).into_future(), async {
            let id = server.hear().await["id"].take();
            server.say(json!({"id": id, "error": {"code": code, "message": "no"}})).await;
        });
        assert_eq!(result.unwrap_err().outcome(), outcome);
    }

    let (failed, _) = tokio::join!(
        client.call("t", ()).into_future(),
        server.reply(json!({"content": text("no")["content"], "isError": true}))
    );
    assert!(matches!(failed.unwrap().parse::<Value>(), Err(Error::Tool(reason)) if reason == "no"));

    let (cut, ()) =
        tokio::join!(client.call("t", ()).into_future(), async move { drop(server.hear().await) });
    assert!(cut.as_ref().is_err_and(Error::may_have_run), "{cut:?}");
    assert_eq!(client.call("t", ()).await.unwrap_err().outcome(), Outcome::NeverSent);
}

#[tokio::test]
async fn a_server_refuses_single_requests_and_keeps_the_session() {
    struct Anything;
    impl rmcp::ServerHandler for Anything {
        async fn call_tool(
            &self,
            call: rmcp::model::CallToolRequestParams,
            _: rmcp::service::RequestContext<rmcp::RoleServer>,
        ) -> Result<rmcp::model::CallToolResponse, rmcp::ErrorData> {
            assert_ne!(call.name, "panic", "this panic is the test");
            let answer =
                if call.name == "huge" { "x".repeat(MAX_MESSAGE) } else { call.name.into() };
            Ok(rmcp::model::CallToolResult::success(vec![rmcp::model::ContentBlock::text(answer)])
                .into())
        }
    }
    struct NoSecrets;
    impl Gate for NoSecrets {
        type Pass = ();
        async fn admit(
            &self,
            step: Step<'_>,
            _: &mut rmcp::model::Extensions,
        ) -> Result<(), Refusal> {
            if matches!(step, Step::Tool("secret") | Step::Other) {
                Err(Refusal::Denied)
            } else {
                Ok(())
            }
        }
    }

    let (transport, mut caller) = Script::pair();
    tokio::spawn(serve(Anything, transport, NoSecrets));
    let opening = json!({"protocolVersion": "2026-07-28", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}});
    assert_eq!(caller.ask("initialize", opening).await["result"]["protocolVersion"], "2025-11-25");
    for (method, params, code) in [
        ("server/discover", json!({}), -32601),
        ("tools/call", json!({"name": "secret"}), 1001),
        ("resources/list", json!({}), 1001),
        ("tools/call", json!({"name": 7}), -32602),
        ("tools/call", json!({"name": "huge"}), -32603),
        ("tools/call", json!({"name": "panic"}), -32603),
    ] {
        assert_eq!(caller.ask(method, params).await["error"]["code"], code, "{method}");
    }

    assert_eq!(
        caller.ask("tools/call", json!({"name": "open"})).await["result"]["content"][0]["text"],
        "open"
    );
}
