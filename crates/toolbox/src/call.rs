use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_a2a_http as a2a;
use meshling_carrier::Outcome;
use meshling_mcp_relay::{self as mcp, Invocation, Progress, ToolResult};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Entry, Error, agent_tool, group::Kind};

/// Whom a call is for. A local function finds it with [`Invocation::get`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User(pub Arc<str>);

/// A call that has not been made yet. Awaiting it makes it at most once, and dropping that future
/// cancels it where it runs.
#[must_use = "a call is made only when it is awaited"]
pub struct Call {
    entry: BoxFuture<'static, Result<Entry, Error>>,
    user: Option<Arc<str>>,
    arguments: Result<Value, String>,
    invocation: Invocation,
    limit: Option<Duration>,
}

impl Call {
    /// Gives up after `limit`, instead of the limit of the tool's own way.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Passes on the tool's progress, or each change of an agent's task. `report` must not block.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { invocation: self.invocation.on_progress(report), ..self }
    }

    pub(crate) fn new(
        entry: BoxFuture<'static, Result<Entry, Error>>,
        user: Option<Arc<str>>,
        arguments: impl Serialize,
    ) -> Self {
        let arguments = match serde_json::to_value(arguments) {
            Ok(Value::Null) => Ok(Map::new().into()),
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err("pass a struct or a map".into()),
            Err(error) => Err(error.to_string()),
        };
        Self { entry, user, arguments, invocation: Invocation::default(), limit: None }
    }

    pub(crate) fn within(self, invocation: Invocation) -> Self {
        Self { invocation, ..self }
    }

    async fn make(self) -> Result<ToolResult, Error> {
        let arguments = self.arguments.map_err(mcp::Error::Arguments)?;
        let entry = self.entry.await?;
        let live = &entry.0.live;
        if let Some(cause) = live.failure.lock().clone() {
            return Err(Error::Unavailable { group: entry.source().into(), cause: cause.into() });
        }
        let result = run(&entry, self.user, arguments, self.invocation, self.limit).await;
        if result.as_ref().is_err_and(puts_server_in_doubt) {
            live.doubted.notify_one();
        }
        result
    }
}

async fn run(
    entry: &Entry,
    user: Option<Arc<str>>,
    arguments: Value,
    mut invocation: Invocation,
    limit: Option<Duration>,
) -> Result<ToolResult, Error> {
    let name = entry.own_name();
    match &entry.0.live.group.kind {
        Kind::Functions(functions) => {
            if let Some(user) = user {
                invocation = invocation.with(User(user));
            }
            let result = within(limit, true, functions.call(name, arguments, invocation)).await?;
            result.ok_or_else(|| Error::Unknown { name: name.into(), nearest: None })
        }
        Kind::Mcp(connect) => {
            let client = within(limit, false, async { vouched(entry, connect(user).await?).await })
                .await??;
            let mut call = limit.into_iter().fold(client.call(name, arguments), mcp::Call::timeout);
            if invocation.wants_progress() {
                call = call.on_progress(move |progress| invocation.report(progress));
            }
            Ok(call.await?)
        }
        Kind::Agent { connect, .. } => {
            let patient =
                |agent: a2a::Client, limit| agent.with_timeout(limit).with_wait_limit(limit);
            let agent = limit.into_iter().fold(connect(user).await?, patient);
            within(limit, true, agent_tool::call(agent, &arguments, invocation)).await?
        }
    }
}

/// A pinned tool is called only on a session that still describes it as it was pinned.
async fn vouched(entry: &Entry, client: mcp::Client) -> Result<mcp::Client, Error> {
    if entry.0.is_pinned {
        let tools = entry.0.live.current_tools(&client).await;
        let tools = tools.map_err(|cause| Error::Unavailable {
            group: entry.source().into(),
            cause: cause.into(),
        })?;
        if !tools
            .iter()
            .any(|now| now.tool.name == entry.own_name() && now.digest == entry.0.digest)
        {
            return Err(Error::Held(entry.name().into()));
        }
    }
    Ok(client)
}

async fn within<T>(
    limit: Option<Duration>,
    sent: bool,
    work: impl Future<Output = T>,
) -> Result<T, mcp::Error> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, work)
            .await
            .map_err(|_| mcp::Error::TimedOut { limit, sent }),
        None => Ok(work.await),
    }
}

fn puts_server_in_doubt(error: &Error) -> bool {
    error.is_denial()
        || (error.outcome() != Outcome::Refused
            && !matches!(error, Error::Mcp(mcp::Error::Rpc { .. })))
}

impl IntoFuture for Call {
    type Output = Result<ToolResult, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.make())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("limit", &self.limit).finish_non_exhaustive()
    }
}
