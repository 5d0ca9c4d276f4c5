use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{FutureExt, future::BoxFuture};
use meshling_a2a_http as a2a;
use meshling_carrier::{BoxError, CarrierError, Outcome};
use meshling_mcp_relay::{self as mcp, Definition, Functions, Handlers, HandlersId, Tool};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    Error, agent_tool,
    digest::{self, Digest},
    names::Naming,
};

/// Makes the client for a user, or for nobody in particular. It is shown the handlers that the client
/// will be given, in case making it opens a session.
type Connect<C> =
    Arc<dyn Fn(Option<Arc<str>>, &Handlers) -> BoxFuture<'static, Result<C, Error>> + Send + Sync>;

type Notices = watch::Receiver<()>;

/// The tools of one server or agent. They are listed, and fail, together.
#[derive(Clone)]
pub struct Group {
    /// What people see as its source.
    pub(crate) label: Arc<str>,
    /// What tells it from every other group, for good. Pins are kept under it.
    pub(crate) key: Arc<str>,
    /// A group that comes again with another stamp is connected to anew.
    pub(crate) stamp: String,
    /// Which of its source's lists it is on, if that has several.
    pub(crate) list: Option<Arc<str>>,
    pub(crate) stands_in_for: Option<Arc<str>>,
    pub(crate) naming: Naming,
    pub(crate) kind: Kind,
    pub(crate) is_personal: bool,
    /// Why it has no tools, if it only stands for a failure.
    pub(crate) failure: Option<Error>,
    /// What a person runs if it needs a login.
    pub(crate) login_command: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Functions(Functions),
    Mcp(Connect<mcp::Client>),
    Agent { description: String, connect: Connect<a2a::Client> },
}

/// A tool as its server describes it.
pub(crate) struct Listed {
    pub(crate) definition: Definition,
    pub(crate) digest: Digest,
}

/// A group in use, and how it last fared.
pub(crate) struct Live {
    pub(crate) group: Group,
    /// What its pins are kept under.
    pub(crate) pin_key: String,
    pub(crate) handlers: Handlers,
    pub(crate) health: Mutex<Health>,
    /// A call has gone otherwise than the last listing would suggest.
    pub(crate) recheck: Notify,
    calls_in_flight: AtomicUsize,
    latest: Mutex<Option<(Arc<[Listed]>, Notices)>>,
}

/// How a group's last listing went.
#[derive(Clone, Default)]
pub(crate) enum Health {
    #[default]
    Well,
    /// It failed at once, so a call finds out as quickly whether that still holds.
    Failing,
    /// It was silent or denied access, so calls are not tried.
    Unavailable(Error),
}

/// Counts as a call in flight until it is dropped.
pub(crate) struct InFlight<'a>(&'a AtomicUsize);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Group {
    /// The tools of an MCP server, each as `<name>__<tool>`.
    pub fn mcp(name: &str, client: mcp::Client) -> Self {
        Self::new(
            name,
            name,
            Kind::Mcp(connect(move |_, _| std::future::ready(Ok(client.clone())))),
        )
    }

    /// An agent, as the tool `<name>__ask`.
    pub fn agent(name: &str, description: &str, client: a2a::Client) -> Self {
        let connect = connect(move |_, _| std::future::ready(Ok(client.clone())));
        Self::new(name, name, Kind::Agent { description: description.into(), connect })
    }

    /// No tools, and `reason` among the catalogue's failures, under `name`.
    pub fn failing(name: &str, reason: impl Into<BoxError>) -> Self {
        let error = Error::from(CarrierError::new(Outcome::NeverSent, reason));
        let stamp = error.to_string();
        Self {
            stamp,
            failure: Some(error.clone()),
            ..Self::new(
                name,
                name,
                Kind::Mcp(connect(move |_, _| std::future::ready(Err(error.clone())))),
            )
        }
    }

    pub(crate) fn functions(functions: Functions) -> Self {
        Self { naming: Naming::Own, ..Self::new("local", "", Kind::Functions(functions)) }
    }

    pub(crate) fn new(label: &str, prefix: &str, kind: Kind) -> Self {
        let stamp = match &kind {
            Kind::Agent { description, .. } => description.clone(),
            _ => String::new(),
        };
        let naming = Naming::Under(prefix.into());
        Self {
            label: label.into(),
            key: label.into(),
            stamp,
            list: None,
            stands_in_for: None,
            naming,
            kind,
            is_personal: false,
            failure: None,
            login_command: None,
        }
    }

    /// A failure in place of one of a source's lists. The groups that were on it are kept.
    #[cfg(any(feature = "mesh", feature = "swarmd"))]
    pub(crate) fn unlisted(name: &str, list: &str, reason: impl Into<BoxError>) -> Self {
        Self {
            key: format!("unlisted:{list}").into(),
            stands_in_for: Some(list.into()),
            ..Self::failing(name, reason)
        }
    }

    /// Its tools, if nobody has to be asked for them.
    pub(crate) fn fixed_tools(&self) -> Option<Arc<[Listed]>> {
        match &self.kind {
            Kind::Functions(functions) => Some(Listed::local(functions.tools())),
            Kind::Agent { description, .. } => {
                let digest = digest::of(&agent_tool::as_pinned(description));
                Some(
                    [Listed { digest, definition: agent_tool::describe(description).into() }]
                        .into(),
                )
            }
            Kind::Mcp(_) => None,
        }
    }
}

pub(crate) fn connect<C, F>(
    make: impl Fn(Option<Arc<str>>, &Handlers) -> F + Send + Sync + 'static,
) -> Connect<C>
where
    F: Future<Output = Result<C, Error>> + Send + 'static,
{
    Arc::new(move |user, handlers| make(user, handlers).boxed())
}

impl Listed {
    fn local(tools: Vec<Tool>) -> Arc<[Self]> {
        tools.into_iter().map(|tool| Self::new(tool.into())).collect()
    }

    fn new(definition: Definition) -> Self {
        Self { digest: digest::of(definition.tool()), definition }
    }
}

impl Live {
    pub(crate) fn new(group: Group, handlers: Handlers) -> Arc<Self> {
        Self::pinned_under(group.key.to_string(), group, handlers)
    }

    /// One user's failures and pins are nobody else's.
    pub(crate) fn for_user(&self, user: &str) -> Arc<Self> {
        Self::pinned_under(
            format!("{} as {user}", self.group.key),
            self.group.clone(),
            self.handlers.clone(),
        )
    }

    /// The client of its server, if it is one.
    pub(crate) async fn client(&self, user: Option<Arc<str>>) -> Result<mcp::Client, Error> {
        let Kind::Mcp(connect) = &self.group.kind else {
            return Err(CarrierError::new(Outcome::NeverSent, "it is no MCP server").into());
        };
        if self.group.is_personal && user.is_none() {
            return Err(Error::NeedsUser);
        }
        let client = connect(user, &self.handlers).await?;
        // A client that was given with handlers keeps them, unless the toolbox has its own.
        Ok(if self.handlers.id() == HandlersId::default() {
            client
        } else {
            client.with_handlers(self.handlers.clone())
        })
    }

    fn pinned_under(pin_key: String, group: Group, handlers: Handlers) -> Arc<Self> {
        Arc::new(Self {
            group,
            pin_key,
            handlers,
            health: Mutex::default(),
            recheck: Notify::new(),
            calls_in_flight: AtomicUsize::new(0),
            latest: Mutex::default(),
        })
    }

    pub(crate) fn begin_call(&self) -> InFlight<'_> {
        self.calls_in_flight.fetch_add(1, Ordering::Relaxed);
        InFlight(&self.calls_in_flight)
    }

    /// Many servers do one thing at a time, and list nothing until a call is done.
    pub(crate) fn is_busy(&self) -> bool {
        self.calls_in_flight.load(Ordering::Relaxed) > 0
    }

    /// Waits until a user's own session is open, or has failed to open.
    pub(crate) async fn start_for(&self, user: &Arc<str>) {
        if let Ok(client) = self.client(Some(user.clone())).await {
            client.about().await.ok();
        }
    }

    /// Its tools, and the server's notice that they have changed.
    pub(crate) async fn list(
        &self,
        user: Option<Arc<str>>,
    ) -> Result<(Arc<[Listed]>, Option<Notices>), Error> {
        match &self.group.kind {
            Kind::Mcp(_) => {
                let (tools, notices) = self.list_from(&self.client(user).await?).await?;
                Ok((tools, Some(notices)))
            }
            _ => Ok((self.group.fixed_tools().unwrap_or_default(), None)),
        }
    }

    /// The tools of the session that a call would use now, which may be with a restarted server.
    pub(crate) async fn current_tools(&self, client: &mcp::Client) -> Result<Arc<[Listed]>, Error> {
        let session = client.watch_tools().await?;
        let is_current = |(_, listed_on): &(_, Notices)| {
            listed_on.same_channel(&session) && matches!(listed_on.has_changed(), Ok(false))
        };
        if let Some((tools, _)) = self.latest.lock().clone().filter(is_current) {
            return Ok(tools);
        }
        Ok(self.list_from(client).await?.0)
    }

    async fn list_from(&self, client: &mcp::Client) -> Result<(Arc<[Listed]>, Notices), Error> {
        let notices = client.watch_tools().await?;
        let tools = client.definitions().await?.iter().cloned().map(Listed::new).collect();
        let listing = (tools, notices);
        Ok(self.latest.lock().insert(listing).clone())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.label).finish()
    }
}
