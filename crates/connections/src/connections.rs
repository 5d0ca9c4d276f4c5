use std::{
    collections::HashSet,
    fmt,
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use lru::LruCache;
use meshling_credentials::{Credentials, Logout};
use meshling_mcp_relay::{Elicitor, HandlersId, Pool, PoolLimits, Restarts};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Error,
    servers::{Fingerprint, SessionKey, Tag, allows_nothing},
};

/// How soon an edit by hand, or by another replica, takes effect.
const UPKEEP: Duration = Duration::from_secs(2);
const EXPIRY_CHECK: Duration = Duration::from_mins(10);
const KEPT_RESTARTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// The servers and agents of one workspace. It is a cheap clone, and follows the workspace's files.
/// A server is connected to when it is first used.
#[derive(Clone)]
pub struct Connections {
    pub(crate) shared: Arc<Shared>,
    pub(crate) caller: Option<Arc<str>>,
}

pub(crate) struct Shared {
    pub(crate) credentials: Credentials,
    pub(crate) pool: Pool<SessionKey, Tag>,
    /// By a child server's settings, so that a change of them is tried at once.
    pub(crate) restarts: Mutex<LruCache<(SessionKey, Fingerprint), Arc<Restarts>>>,
    pub(crate) elicitor: Mutex<Option<Elicitor>>,
    /// Why the files on disk are not the ones in force.
    pub(crate) reload_failure: Mutex<Option<String>>,
}

impl Connections {
    /// The workspace in `dir`, with this process's variables.
    pub async fn open(dir: impl Into<PathBuf>) -> Result<Self, Error> {
        Ok(Self::new(Credentials::builder(dir).open().await?))
    }

    /// The workspace of `credentials`. It must be called on a tokio runtime.
    pub fn new(credentials: Credentials) -> Self {
        let limit = |name, usual| credentials.variables().parse(name).unwrap_or(usual);
        let limits = PoolLimits {
            sessions: limit("SWARMKIT_PER_USER_SESSION_MAX", 64),
            processes: limit("SWARMKIT_PER_USER_STDIO_SESSION_MAX", 8),
            idle: Duration::from_secs(limit("SWARMKIT_PER_USER_SESSION_IDLE_S", 900) as u64),
        };
        let shared = Arc::new(Shared {
            credentials,
            pool: Pool::new(limits),
            restarts: LruCache::sparse(KEPT_RESTARTS).into(),
            elicitor: Mutex::default(),
            reload_failure: Mutex::default(),
        });
        tokio::spawn(keep_up(Arc::downgrade(&shared)));
        Self { shared, caller: None }
    }

    /// A handle whose calls are for this person: a per-user credential is theirs, and so is the
    /// session. Without one, such a credential is refused.
    #[must_use]
    pub fn as_user(&self, caller: &str) -> Self {
        Self { shared: self.shared.clone(), caller: Some(caller.into()) }
    }

    /// Its credentials, and through them its workspace.
    pub fn credentials(&self) -> &Credentials {
        &self.shared.credentials
    }

    /// Who answers the questions of servers that are connected to from now on.
    pub fn on_elicitation(&self, elicitor: Elicitor) {
        *self.shared.elicitor.lock() = Some(elicitor);
    }

    /// Logs `owner` out of a credential, and closes the sessions that may have its token.
    pub async fn logout(&self, credential: &str, owner: &str) -> Result<Option<Logout>, Error> {
        let (logout, config) = (
            self.credentials().logout(credential, owner).await?,
            self.credentials().workspace().config(),
        );
        if logout.is_some() {
            let uses_it = |id: &str| {
                config.server(id).is_ok_and(|server| config.needs_of(server).contains(&credential))
            };
            self.shared.pool.remove(|(id, user, _)| {
                uses_it(id) && user.as_deref().is_none_or(|user| user == owner)
            });
        }
        Ok(logout)
    }

    /// Ends every session and child process, and waits for refreshes and audit rows to be saved.
    pub async fn close(&self) {
        tokio::join!(self.shared.pool.close(), self.credentials().close());
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connections")
            .field("credentials", self.credentials())
            .field("caller", &self.caller)
            .finish()
    }
}

async fn keep_up(shared: Weak<Shared>) {
    let (mut announced, mut expiry_check) = (HashSet::new(), Instant::now());
    while let Some(shared) = shared.upgrade() {
        let workspace = shared.credentials.workspace();
        let failure = workspace.reload().await.err().map(|error| error.to_string());
        if std::mem::replace(&mut *shared.reload_failure.lock(), failure.clone()) != failure
            && let Some(error) = failure
        {
            tracing::warn!(error, "keeping the last good workspace");
        }
        let config = workspace.config();
        shared.pool.remove(|(id, _, handlers)| {
            config
                .server(id)
                .map_or(true, |server| allows_nothing(server) && *handlers != HandlersId::default())
        });
        shared.pool.sweep();

        if expiry_check <= Instant::now()
            && let Ok(expiring) = shared.credentials.expiring_soon().await
        {
            expiry_check = Instant::now() + EXPIRY_CHECK;
            let before = std::mem::take(&mut announced);
            for expiry in expiring {
                let key = (expiry.credential_id.clone(), expiry.owner.clone(), expiry.urgency);
                if !before.contains(&key) {
                    tracing::warn!("{expiry}");
                }
                announced.insert(key);
            }
        }
        drop(shared);
        sleep(UPKEEP).await;
    }
}
