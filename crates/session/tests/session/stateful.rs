//! Servers that keep state in their sessions.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use meshling_carrier::Outcome;
use meshling_mcp_relay::{Client, Error};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock},
    service::RequestContext,
};

use crate::support::{bare_mesh, two_members};

/// Counts the calls of one session, since each has a clone.
#[derive(Default)]
pub(crate) struct Counter(AtomicUsize);

impl Clone for Counter {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl ServerHandler for Counter {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let count = self.0.fetch_add(1, Ordering::SeqCst) + 1;
        Ok(CallToolResult::success(vec![ContentBlock::text(count.to_string())]).into())
    }
}

pub(crate) async fn count(counter: &Client) -> Result<String, Error> {
    Ok(counter.call("count", ()).await?.text())
}

#[tokio::test]
async fn a_held_session_outlasts_a_rotation_and_its_caller_is_told_once_when_it_ends() {
    let dev = bare_mesh().await;
    let (caller, provider) = two_members(&dev).await;
    provider.serve_mcp("counter", Counter::default()).announce().await.unwrap();
    let held = caller.stateful().mcp("counter").await.unwrap();
    let other = caller.stateful().mcp("counter").await.unwrap();
    assert_eq!([count(&held).await.unwrap(), count(&other).await.unwrap()], ["1", "1"]);

    let first = caller.token();
    dev.rotate().await;
    tokio::join!(caller.sync(), provider.sync());
    assert_ne!(caller.token(), first);
    assert_eq!(count(&held).await.unwrap(), "2");

    // The key under which the session was opened retires.
    dev.advance(Duration::from_hours(2));
    tokio::join!(caller.sync(), provider.sync());
    let (error, beside) = tokio::join!(count(&held), count(&held));
    assert!(matches!(beside, Err(Error::SessionReplaced)), "{beside:?}");
    let error = error.unwrap_err();
    assert!(
        matches!(error, Error::SessionReplaced) && error.outcome() == Outcome::NeverSent,
        "{error}"
    );
    assert_eq!(count(&held).await.unwrap(), "1");

    // What a client does in the background leaves the news for its next call.
    other.tools().await.unwrap();
    assert!(matches!(other.subscribe("x:y").await, Err(Error::Rpc { .. })));
    assert!(matches!(count(&other).await, Err(Error::SessionReplaced)));
}

#[tokio::test]
async fn a_shared_session_outlasts_a_change_of_policy_but_not_its_providers_grant() {
    let policy = |published: &str| {
        let role = "name: 'mesh:role:node', allowed_services: ['*'], allowed_targets: ['*']";
        format!("roles: [{{{role}, allowed_publish: [{published}]}}]").parse().unwrap()
    };
    let dev = bare_mesh().await;
    dev.set_policy(policy("mcp://counter")).await;
    let (caller, provider) = two_members(&dev).await;
    provider.serve_mcp("counter", Counter::default()).await.unwrap();
    let counter = caller.mcp_at(provider.peer_id(), "counter").await.unwrap();
    assert_eq!(count(&counter).await.unwrap(), "1");

    dev.set_policy(policy("mcp://counter, mcp://more")).await;
    caller.sync().await;
    assert_eq!(count(&counter).await.unwrap(), "2");

    dev.revoke(&provider.token()).await.unwrap();
    caller.sync().await;
    assert_eq!(count(&counter).await.unwrap_err().outcome(), Outcome::NeverSent);
}
