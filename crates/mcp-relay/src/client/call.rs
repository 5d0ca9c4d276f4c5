use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::json;

use super::{Client, Request, Task};
use crate::{Error, Json, Object, Origin, Progress, ToolResult, message::CALL};

/// A tool call that has not been made yet. Awaiting it sends the request at most once, and
/// dropping that future cancels it at the server, where it may already have run.
#[derive(Debug)]
#[must_use = "a call is made only when it is awaited"]
pub struct Call(Request);

impl Call {
    pub(super) fn new(client: Client, tool: &str, arguments: Result<Json, Error>) -> Self {
        let params =
            arguments.map(|given| Object::new().with("name", json!(tool)).with("arguments", given));
        Self(client.prepare(CALL, params, Some(tool.into())))
    }

    /// Gives up after `limit`, instead of the carrier's own, which is 30 minutes at most.
    pub fn timeout(self, limit: Duration) -> Self {
        Self(self.0.timeout(limit))
    }

    /// Passes the server's progress to `report`, in order and before the result. It must not block.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(self.0.on_progress(report))
    }

    /// Sends these members too, such as `_meta`, beside the tool's name and its arguments.
    pub fn with_params(mut self, other_params: Object) -> Self {
        if let Ok(params) = &mut self.0.params {
            for (member, value) in other_params.members() {
                // A server that ignores case would take `Name` for the tool, which was never permitted.
                if !member.eq_ignore_ascii_case("name") && member != "arguments" {
                    params.set(&member, value.clone());
                }
            }
        }
        self
    }

    /// Makes it for another client's request. If that client and the server are of one revision, the
    /// result may be a round of input or a task, which is for that client to go on with.
    pub fn on_behalf_of(self, origin: Origin) -> Self {
        Self(self.0.on_behalf_of(origin))
    }

    /// Makes the call as a task, and returns as soon as the server has started it. A server that has
    /// no tasks, or makes none of this call, gives one that is already complete.
    pub async fn start(self) -> Result<Task, Error> {
        self.0.make(true).await
    }
}

impl IntoFuture for Call {
    type Output = Result<ToolResult, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let is_passed_on = self.0.origin.is_some();
            ToolResult::from_object(self.0.make(false).await?.into_result()?, is_passed_on)
        })
    }
}
