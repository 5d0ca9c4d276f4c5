use std::{fmt, sync::Arc};

use futures::channel::mpsc::UnboundedSender;
use parking_lot::Mutex;

use crate::{
    Api, Builder, Credentials, Environment, Error, McpRelay, Platform, Refresh,
    api::{Access, Settings},
    relay::Relay,
};

/// An agent's standing on Swarmd. It is a cheap clone, and every handle that it gives out follows
/// a later [`configure`](Self::configure).
#[derive(Clone)]
pub struct Swarmd {
    pub(crate) access: Arc<Access>,
    pub(crate) environment: Arc<Environment>,
    pub(crate) kept: Arc<Relay>,
    pub(crate) followers: Arc<Mutex<Vec<UnboundedSender<Refresh>>>>,
}

impl Swarmd {
    /// From this process's `SWARMD_*` variables, which must hold credentials.
    pub fn from_env() -> Result<Self, Error> {
        let environment = Environment::process();
        Self::builder().credentials(environment.credentials()?).environment(environment).build()
    }

    /// For other settings, or for a runtime that gets its credentials later.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Swaps the credentials in one step, and drops the tokens of the old ones. Calls under way
    /// finish. After an error, nothing has changed.
    pub fn configure(&self, credentials: Credentials) -> Result<(), Error> {
        let is_first = self.access.identity().is_err();
        self.access.configure(if is_first {
            credentials.completed(&self.environment)?
        } else {
            credentials
        })
    }

    /// Who the agent is, once it has credentials.
    pub fn agent_id(&self) -> Option<String> {
        self.access.identity().ok().map(|identity| identity.agent_id.clone())
    }

    /// The platform's URL, once the agent has credentials.
    pub fn base_url(&self) -> Option<String> {
        self.access.identity().ok().map(|identity| identity.base_url.clone())
    }

    /// The variables that it reads its settings from.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// HTTP with the platform's token.
    pub fn platform(&self) -> Api<Platform> {
        Api::new(self.access.clone(), |identity| &identity.platform)
    }

    /// HTTP with the MCP relay's token.
    pub fn relay(&self) -> Api<McpRelay> {
        Api::new(self.access.clone(), |identity| &identity.relay)
    }

    pub(crate) fn new(settings: Settings, environment: Environment) -> Self {
        Self {
            access: Access::new(settings),
            environment: environment.into(),
            kept: Arc::default(),
            followers: Arc::default(),
        }
    }
}

impl fmt::Debug for Swarmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Swarmd")
            .field("agent_id", &self.agent_id())
            .field("base_url", &self.base_url())
            .finish_non_exhaustive()
    }
}
