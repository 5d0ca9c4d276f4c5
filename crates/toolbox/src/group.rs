use std::{collections::HashSet, fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use meshling_a2a_http as a2a;
use meshling_carrier::{BoxError, CarrierError, Outcome};
use meshling_mcp_relay::{self as mcp, Functions, Tool};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest as _, Sha256};
use tokio::sync::{Notify, watch};

use crate::{Error, agent_tool, names::Naming};

/// Makes the client for a user, or for nobody in particular.
type Connect<C> =
    Arc<dyn Fn(Option<Arc<str>>) -> BoxFuture<'static, Result<C, Error>> + Send + Sync>;

type Notices = watch::Receiver<()>;

pub(crate) type Digest = [u8; 32];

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
}

#[derive(Clone)]
pub(crate) enum Kind {
    Functions(Functions),
    Mcp(Connect<mcp::Client>),
    Agent { description: String, connect: Connect<a2a::Client> },
}

/// A tool as its server describes it.
pub(crate) struct Listed {
    pub(crate) tool: Tool,
    pub(crate) digest: Digest,
}

/// A group in use, and how it last fared.
pub(crate) struct Live {
    pub(crate) group: Group,
    pub(crate) failure: Mutex<Option<Error>>,
    /// A call has failed in a way that puts the server in doubt.
    pub(crate) doubted: Notify,
    latest: Mutex<Option<(Arc<[Listed]>, Notices)>>,
}

impl Group {
    /// The tools of an MCP server, each as `<name>__<tool>`.
    pub fn mcp(name: &str, client: mcp::Client) -> Self {
        Self::new(name, name, Kind::Mcp(connect(move |_| std::future::ready(Ok(client.clone())))))
    }

    /// An agent, as the tool `<name>__ask`.
    pub fn agent(name: &str, description: &str, client: a2a::Client) -> Self {
        let connect = connect(move |_| std::future::ready(Ok(client.clone())));
        Self::new(name, name, Kind::Agent { description: description.into(), connect })
    }

    /// No tools, and `reason` among the catalogue's failures, under `name`.
    pub fn failing(name: &str, reason: impl Into<BoxError>) -> Self {
        let error = Error::from(CarrierError::new(Outcome::NeverSent, reason));
        let stamp = error.to_string();
        Self {
            stamp,
            ..Self::new(
                name,
                name,
                Kind::Mcp(connect(move |_| std::future::ready(Err(error.clone())))),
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
            Kind::Functions(functions) => Some(Listed::all(functions.tools())),
            Kind::Agent { description, .. } => {
                Some(Listed::all(vec![agent_tool::describe(description)]))
            }
            Kind::Mcp(_) => None,
        }
    }
}

pub(crate) fn connect<C, F>(
    make: impl Fn(Option<Arc<str>>) -> F + Send + Sync + 'static,
) -> Connect<C>
where
    F: Future<Output = Result<C, Error>> + Send + 'static,
{
    Arc::new(move |user| make(user).boxed())
}

impl Listed {
    fn all(tools: Vec<Tool>) -> Arc<[Self]> {
        let mut seen = HashSet::new();
        tools.into_iter().filter(|tool| seen.insert(tool.name.clone())).map(Self::new).collect()
    }

    /// The digest is of all that a model may read, and is stored in files of pins.
    fn new(tool: Tool) -> Self {
        let Tool { title, description, input_schema, output_schema, annotations, .. } = &tool;
        let mut definition = json!([title, description, input_schema, output_schema, annotations]);
        definition.sort_all_objects();
        Self { digest: Sha256::digest(definition.to_string()).into(), tool }
    }
}

impl Live {
    pub(crate) fn new(group: Group) -> Arc<Self> {
        Arc::new(Self {
            group,
            failure: Mutex::default(),
            doubted: Notify::new(),
            latest: Mutex::default(),
        })
    }

    /// Its tools, and the server's notice that they have changed.
    pub(crate) async fn list(
        &self,
        user: Option<Arc<str>>,
    ) -> Result<(Arc<[Listed]>, Option<Notices>), Error> {
        match &self.group.kind {
            _ if self.group.is_personal && user.is_none() => Err(Error::NeedsUser),
            Kind::Mcp(connect) => {
                let (tools, notices) = self.list_from(&connect(user).await?).await?;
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
        let listing = (Listed::all(client.tools().await?), notices);
        Ok(self.latest.lock().insert(listing).clone())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.label).finish()
    }
}
