use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_carrier::Outcome;
use meshling_mcp_relay::{self as mcp, Invocation, Json, Object, Origin, Progress, ToolResult};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{
    Entry, Error, agent_tool,
    group::{Health, Kind},
    links,
};

/// Whom a call is for. A local function finds it with [`Invocation::get`], where its exact arguments
/// are too, as a [`Json`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User(pub Arc<str>);

/// A call that has not been made yet. Awaiting it makes it at most once, and dropping that future
/// cancels it where it runs.
#[must_use = "a call is made only when it is awaited"]
pub struct Call {
    entry: BoxFuture<'static, Result<Entry, Error>>,
    /// How long `entry` may take before that counts toward the limit.
    listing_deadline: Duration,
    user: Option<Arc<str>>,
    arguments: Result<Json, mcp::Error>,
    other_params: Object,
    invocation: Invocation,
    limit: Option<Duration>,
}

impl Call {
    /// Gives up after `limit`, instead of the limit of the tool's own way. It runs from when the
    /// tool has been listed, or from the [deadline](crate::Builder::deadline) for that.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Passes on the tool's progress, or each change of an agent's task. `report` must not block.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { invocation: self.invocation.on_progress(report), ..self }
    }

    pub(crate) fn new(
        entry: BoxFuture<'static, Result<Entry, Error>>,
        listing_deadline: Duration,
        user: Option<Arc<str>>,
        arguments: Result<Json, mcp::Error>,
    ) -> Self {
        let (other_params, invocation) = Default::default();
        Self { entry, listing_deadline, user, arguments, other_params, invocation, limit: None }
    }

    /// For an MCP server, beside the name and the arguments.
    pub(crate) fn with_params(self, other_params: Object) -> Self {
        Self { other_params, ..self }
    }

    pub(crate) fn within(self, invocation: Invocation) -> Self {
        Self { invocation, ..self }
    }

    /// Also gives the tool that it has called.
    pub(crate) async fn make(self) -> Result<(Entry, ToolResult), Error> {
        let Self { entry, listing_deadline, user, arguments, other_params, invocation, limit } =
            self;
        let arguments = arguments?;
        let mut deadline = Deadline { limit, since: Instant::now() + listing_deadline };
        let entry = deadline.before_sending(entry).await??;
        deadline.since = deadline.since.min(Instant::now());
        let live = &entry.0.live;
        let unavailable =
            |cause: Error| Error::Unavailable { group: entry.source().into(), cause: cause.into() };
        let was_failing = match live.health.lock().clone() {
            Health::Well => false,
            Health::Failing => true,
            Health::Unavailable(cause) => return Err(unavailable(cause)),
        };
        let in_flight = live.begin_call();
        let result = run(&entry, user, arguments, other_params, invocation, deadline).await;
        let is_failing = result.as_ref().is_err_and(puts_server_in_doubt);
        if is_failing != was_failing {
            live.recheck.notify_one();
        }
        drop(in_flight);
        match result {
            Err(replaced @ Error::Mcp(mcp::Error::SessionReplaced)) => Err(replaced),
            Err(cause @ (Error::Mcp(_) | Error::Carrier(_)))
                if was_failing && cause.outcome() == Outcome::NeverSent =>
            {
                Err(unavailable(cause))
            }
            result => Ok((entry.clone(), result?)),
        }
    }
}

async fn run(
    entry: &Entry,
    user: Option<Arc<str>>,
    arguments: Json,
    other_params: Object,
    mut invocation: Invocation,
    deadline: Deadline,
) -> Result<ToolResult, Error> {
    let name = entry.own_name();
    let parsed =
        || arguments.parse::<Value>().map_err(|error| mcp::Error::Arguments(error.to_string()));
    let live = &entry.0.live;
    match &live.group.kind {
        Kind::Functions(functions) => {
            if let Some(user) = user {
                invocation = invocation.with(User(user));
            }
            let call = functions.call(
                name,
                parsed()?,
                invocation.with(arguments.clone()).with(live.handlers.clone()),
            );
            let result = deadline.after_sending(call).await?;
            result.ok_or_else(|| Error::Unknown { name: name.into(), nearest: None })
        }
        Kind::Mcp(_) => {
            let connecting = async { vouched(entry, live.client(user).await?).await };
            let client = deadline.before_sending(connecting).await??;
            let mut call = client.call(name, &arguments).with_params(other_params);
            if let Some(rest) = deadline.rest() {
                call = call.timeout(rest);
            }
            if let Some(origin) = invocation.get::<Origin>() {
                call = call.on_behalf_of(origin.clone());
            }
            if invocation.wants_progress() {
                call = call.on_progress(move |progress| invocation.report(progress));
            }
            let result = call.await.map_err(|error| match (error, deadline.limit) {
                (mcp::Error::TimedOut { sent, .. }, Some(limit)) => {
                    mcp::Error::TimedOut { limit, sent }
                }
                (error, _) => error,
            })?;
            Ok(with_links(entry, &client, result).await)
        }
        Kind::Agent { connect, .. } => {
            let mut agent = deadline.before_sending(connect(user, &live.handlers)).await??;
            if let Some(limit) = deadline.limit {
                agent = agent.with_timeout(limit).with_wait_limit(limit);
            }
            deadline.after_sending(agent_tool::call(agent, &parsed()?, invocation)).await?
        }
    }
}

/// A link to one of the server's resources must lead back to that server.
async fn with_links(entry: &Entry, client: &mcp::Client, result: ToolResult) -> ToolResult {
    if !links::may_have_any(result.members())
        || !client.about().await.is_ok_and(|about| about.offers("resources"))
    {
        return result;
    }
    links::renamed(result.members().clone(), &entry.0.uris, &entry.0.live.group).into()
}

/// A pinned tool is called only on a session that still describes it as it was pinned.
async fn vouched(entry: &Entry, client: mcp::Client) -> Result<mcp::Client, Error> {
    if entry.0.is_pinned {
        let tools = entry.0.live.current_tools(&client).await;
        let tools = tools.map_err(|cause| Error::Unavailable {
            group: entry.source().into(),
            cause: cause.into(),
        })?;
        if !tools.iter().any(|now| {
            now.definition.tool().name == entry.own_name() && now.digest == entry.0.digest
        }) {
            return Err(Error::Held(entry.name().into()));
        }
    }
    Ok(client)
}

/// The one limit for all the steps of a call.
#[derive(Clone, Copy)]
struct Deadline {
    limit: Option<Duration>,
    /// When the limit starts to run, which may be yet to come.
    since: Instant,
}

impl Deadline {
    fn rest(self) -> Option<Duration> {
        let limit = self.limit?;
        let until_it_runs = self.since.duration_since(Instant::now());
        Some(limit.saturating_add(until_it_runs).saturating_sub(self.since.elapsed()))
    }

    async fn before_sending<T>(self, step: impl Future<Output = T>) -> Result<T, mcp::Error> {
        self.bound(step, false).await
    }

    async fn after_sending<T>(self, step: impl Future<Output = T>) -> Result<T, mcp::Error> {
        self.bound(step, true).await
    }

    async fn bound<T>(self, step: impl Future<Output = T>, sent: bool) -> Result<T, mcp::Error> {
        let Some((limit, rest)) = self.limit.zip(self.rest()) else { return Ok(step.await) };
        timeout(rest, step).await.map_err(|_| mcp::Error::TimedOut { limit, sent })
    }
}

fn puts_server_in_doubt(error: &Error) -> bool {
    error.is_denial()
        || (error.outcome() != Outcome::Refused
            && !matches!(error, Error::Mcp(mcp::Error::Rpc { .. } | mcp::Error::SessionReplaced)))
}

impl IntoFuture for Call {
    type Output = Result<ToolResult, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.make().await?.1) })
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("limit", &self.limit).finish_non_exhaustive()
    }
}
