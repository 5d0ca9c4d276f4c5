//! The workspace's MCP servers, as a carrier for the MCP client.

mod child;
mod remote;
mod resolved;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_credentials::{Effect, Owner, Permission, Transport};
use meshling_mcp_relay::{self as mcp, Seat, Session};
use parking_lot::Mutex;

use self::resolved::Resolved;
pub(crate) use self::{remote::SessionRejected, resolved::Tag};
use crate::{Connections, Error};

const CALL_TIMEOUT: Duration = Duration::from_mins(2);

/// A server's ID, and whose session it is unless it is everyone's.
pub(crate) type SessionKey = (String, Option<Arc<str>>);

type Owners = Arc<Mutex<Vec<Owner>>>;

#[derive(Debug)]
struct Direct {
    connections: Connections,
    id: String,
    owners: Owners,
}

impl Connections {
    /// The tools of a server. Its credentials are resolved for every request, and its permission
    /// is checked for every call.
    pub async fn mcp(&self, id: &str) -> Result<mcp::Client, Error> {
        Ok(self.mcp_with_owners(id)?.0)
    }

    /// With whose logins its last request used.
    pub(crate) fn mcp_with_owners(&self, id: &str) -> Result<(mcp::Client, Owners), Error> {
        self.credentials().workspace().config().server(id)?;
        let owners = Arc::<Mutex<_>>::default();
        Ok((
            mcp::Client::new(Direct {
                connections: self.clone(),
                id: id.into(),
                owners: owners.clone(),
            }),
            owners,
        ))
    }
}

impl Direct {
    async fn connect(&self) -> Result<Session, mcp::Error> {
        let (shared, config) =
            (&self.connections.shared, self.connections.credentials().workspace().config());
        let server = config.server(&self.id).map_err(|error| Error::from(error).carried())?;
        let user = self.connections.caller.clone().filter(|_| config.is_per_user(server));
        let seat = match (&user, server.transport) {
            (None, _) => Seat::Shared,
            (_, Transport::Stdio) => Seat::PersonalProcess,
            _ => Seat::Personal,
        };
        let key = (self.id.clone(), user.clone());
        let caller = self.connections.caller.as_deref();
        let resolved =
            Resolved::new(&shared.credentials, server, caller).await.map_err(|error| {
                // A session must not outlive the secret that it was opened with.
                shared.pool.remove(|open| *open == key);
                error.carried()
            })?;
        *self.owners.lock() = resolved.owners();

        let fingerprint = resolved.fingerprint();
        let open = async || {
            let elicitor = shared.elicitor.lock().clone();
            let tag = Tag::new(&resolved);
            let session = match server.transport {
                Transport::Stdio => child::open(&shared.credentials, resolved, elicitor).await,
                _ => {
                    remote::open(&shared.credentials, user.clone(), resolved, tag.clone(), elicitor)
                        .await
                }
            };
            let session = session.map_err(|error| error.redacted(&tag.confidential()))?;
            let hidden = tag.clone();
            session.hide_with(move || hidden.confidential());
            Ok((session, tag))
        };
        shared.pool.get(key, seat, |tag| tag.matches(fingerprint), open).await
    }

    async fn check_permission(&self, client: &mcp::Client, tool: &str) -> Result<(), mcp::Error> {
        let config = self.connections.credentials().workspace().config();
        let server = config.server(&self.id).map_err(|error| Error::from(error).carried())?;
        let permission =
            server.permission_overrides.get(tool).copied().unwrap_or(server.permission);
        let effect = match server.effects.get(tool) {
            Some(&effect) => effect,
            None if permission == Permission::Readonly => {
                // The listing is no call of the tool, however far it gets.
                let unlisted = |error: mcp::Error| {
                    if error.may_have_run() {
                        mcp::Error::Initialize(error.to_string())
                    } else {
                        error
                    }
                };
                let listed = client
                    .tools()
                    .await
                    .map_err(unlisted)?
                    .into_iter()
                    .find(|listed| listed.name == tool);
                if listed.and_then(|listed| listed.annotations?.read_only_hint) == Some(true) {
                    Effect::Read
                } else {
                    Effect::Unknown
                }
            }
            None => Effect::Unknown,
        };
        Ok(check(permission, effect, &format!("the tool {tool:?} of {}", self.id))
            .map_err(Error::carried)?)
    }
}

impl mcp::Carrier for Direct {
    fn session(&self) -> BoxFuture<'_, Result<Session, mcp::Error>> {
        Box::pin(async {
            match self.connect().await {
                Err(error) if self.is_mendable(&error) => self.connect().await,
                connected => connected,
            }
        })
    }

    fn is_mendable(&self, refusal: &mcp::Error) -> bool {
        matches!(refusal, mcp::Error::Carrier(error) if error.downcast_ref::<SessionRejected>().is_some())
    }

    fn permit<'a>(
        &'a self,
        client: &'a mcp::Client,
        tool: &'a str,
    ) -> BoxFuture<'a, Result<(), mcp::Error>> {
        Box::pin(self.check_permission(client, tool))
    }

    fn limits(&self) -> mcp::Limits {
        let seconds = self.connections.credentials().variables().parse("SWARMKIT_MCP_TIMEOUT");
        let mut limits = mcp::Limits::default();
        limits.call = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|limit| !limit.is_zero())
            .unwrap_or(CALL_TIMEOUT);
        limits.page = limits.page.min(limits.call);
        limits
    }
}

pub(crate) fn check(permission: Permission, effect: Effect, what: &str) -> Result<(), Error> {
    let reason = match permission {
        _ if permission.allows(effect) => return Ok(()),
        Permission::Readonly => {
            "readonly, and it is not known only to read; if it does, say so under `effects`"
        }
        _ => "strict",
    };
    Err(Error::Forbidden(format!("{what} may not be called: its permission is {reason}")))
}
