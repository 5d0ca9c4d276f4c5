//! Passing a session on. The server is `cat`, so the caller hears just what a server would.
#![cfg(unix)]

use std::{process::Command, sync::Arc};

use futures::{SinkExt, StreamExt};
use meshling_mcp_relay::{
    Functions, Gate, Refusal, Step, Upstream, rmcp::model::Extensions, serve,
};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::framed::Script;

fn relayed_for(upstream: &Arc<Upstream>, peer: &str) -> Script {
    let ((transport, caller), upstream) = (Script::pair(), upstream.clone());
    let described = [("x-peer-id".parse().unwrap(), peer.parse().unwrap())].into_iter().collect();
    tokio::spawn(async move { upstream.serve(transport, (), &described).await });
    caller
}

fn cat() -> Arc<Upstream> {
    Upstream::command(|| Command::new("cat")).into()
}

#[tokio::test]
async fn a_server_gets_one_line_with_nothing_that_could_be_read_two_ways() {
    let mut caller = relayed_for(&cat(), "ann");
    let sent = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\",\"Method\":\"tools/call\",\"params\":{\"n\":\n1e400}}";
    caller.0.send(sent.as_bytes()).await.unwrap();
    assert_eq!(
        caller.0.next().await.unwrap().unwrap(),
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"n":1e400}}"#
    );

    assert_eq!(caller.ask("ping", json!({})).await["error"]["message"], "that id is in use");
    caller.say(json!({"method": "tools/call", "params": {"name": "no id"}})).await;
    assert_eq!(caller.ask("server/discover", json!({})).await["error"]["code"], -32601);
}

#[tokio::test]
async fn a_call_must_name_exactly_one_tool() {
    let (transport, mut direct) = Script::pair();
    tokio::spawn(serve(Functions::new().tool("a", "", async |(), _| Ok("ran")), transport, ()));
    direct.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}})).await;
    for mut caller in [direct, relayed_for(&cat(), "ann")] {
        for params in [
            r#"{"name":"b","name":"a"}"#,
            r#"{"name":"a","NAME":"b"}"#,
            r#"{"name":"a","n\u0061me":"a"}"#,
            r#"{"name":""}"#,
            r#"["a"]"#,
        ] {
            caller
                .0
                .send(
                    format!(
                        r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#
                    )
                    .as_bytes(),
                )
                .await
                .unwrap();
            assert_eq!(caller.hear().await["error"]["code"], -32602, "{params}");
        }
    }
}

#[tokio::test]
async fn past_a_limit_of_children_an_idle_session_makes_room_and_a_busy_one_does_not() {
    let upstream = cat();
    let mut callers = Vec::new();
    for caller in ["ann", "bo"].repeat(32) {
        callers.push(relayed_for(&upstream, caller));
        callers.last_mut().unwrap().ask("ping", json!({})).await;
    }
    tokio::time::pause();
    for (caller, limit) in [("ann", "32 sessions of one caller"), ("cy", "64 sessions")] {
        let refusal = relayed_for(&upstream, caller).ask("ping", json!({})).await;
        assert_eq!(
            refusal["error"]["message"],
            format!("too many requests: over the limit of {limit}")
        );
    }
    tokio::time::resume();

    callers[5].say(json!({"method": "notifications/cancelled", "params": {"requestId": 1}})).await;
    assert_eq!(relayed_for(&upstream, "cy").ask("ping", json!({})).await["method"], "ping");
    assert_eq!(callers[5].0.by_ref().count().await, 1);
}

#[tokio::test]
async fn a_probe_says_why_a_server_does_not_work() {
    let problem = async |upstream: Upstream| upstream.probe().await.unwrap_err().to_string();
    assert!(
        problem(Upstream::command(|| Command::new("no-such-server")))
            .await
            .contains("could not run no-such-server")
    );
    assert!(problem(Upstream::command(|| Command::new("true"))).await.contains("did not start"));
    assert!(
        Upstream::url("localhost:3000").unwrap_err().to_string().contains("not an http(s) URL")
    );
}

#[tokio::test]
async fn a_command_inherits_no_variable_that_could_pass_for_a_callers() {
    let telling = || {
        let mut command = Command::new("sh");
        let script = r#"echo "{\"jsonrpc\":\"2.0\",\"method\":\"$X_PEER_ID,$X_ROLES\"}"; cat"#;
        command.args(["-c", script]).env("X_PEER_ID", "root").env("X_ROLES", "admin");
        command
    };
    let upstream = Upstream::command(telling).with_caller_headers(["x-roles".parse().unwrap()]);
    let mut caller = relayed_for(&upstream.into(), "ann");
    assert_eq!(caller.0.next().await.unwrap().unwrap(), r#"{"jsonrpc":"2.0","method":"ann,"}"#);
}

#[tokio::test]
async fn a_cancelled_request_counts_until_it_is_answered_or_for_half_a_minute() {
    struct OneAtATime(Arc<Semaphore>);
    impl Gate for OneAtATime {
        type Pass = Option<OwnedSemaphorePermit>;
        async fn admit(&self, step: Step<'_>, _: &mut Extensions) -> Result<Self::Pass, Refusal> {
            match step {
                Step::Aside => Ok(None),
                _ => self
                    .0
                    .clone()
                    .try_acquire_owned()
                    .map(Some)
                    .map_err(|_| Refusal::Busy("one".into())),
            }
        }
    }
    let (transport, mut caller) = Script::pair();
    let permits = Arc::new(Semaphore::new(1));
    let gate = OneAtATime(permits.clone());
    tokio::spawn(async move { cat().serve(transport, gate, &Default::default()).await });
    for is_answered in [true, false] {
        assert_eq!(caller.ask("ping", json!({})).await["method"], "ping");
        caller.say(json!({"method": "notifications/cancelled", "params": {"requestId": 1}})).await;
        caller.hear().await;
        assert_eq!(caller.ask("ping", json!({})).await["error"]["code"], 1429);
        if is_answered {
            caller.say(json!({"id": 1, "result": {}})).await;
            caller.hear().await;
        }
    }
    tokio::time::pause();
    let since = tokio::time::Instant::now();
    drop(permits.acquire().await);
    assert!(since.elapsed().as_secs() <= 30);
}
