use std::{fmt, time::Duration};

use futures::future::BoxFuture;
use meshling_a2a_http::{Agent, Listening};

use crate::{Admin, Error, Swarmd};

/// A platform that is slow to answer must not keep the port shut.
const FIRST_REFRESH: Duration = Duration::from_secs(10);

/// An agent and the admin routes, about to be served on a port. Await it to start.
#[must_use = "it starts only when it is awaited"]
pub struct Server {
    swarmd: Swarmd,
    agent: Agent,
    admin: Admin,
    address: Option<String>,
}

impl Swarmd {
    /// Serves `agent` on `HOST` (`0.0.0.0`) and `PORT` (`8080`), with its card naming
    /// `SWARMD_PUBLIC_URL`, and the [`Admin`] routes beside it.
    ///
    /// It calls [`refresh`](Self::refresh) before the port opens and at each webhook, and
    /// the registry is asked to fetch the card again. If either fails, that is only logged.
    pub fn serve(&self, agent: Agent) -> Server {
        let swarmd = self.clone();
        let admin = Admin::new(self).on_refresh(async move || Ok(swarmd.refresh().await?));
        Server { swarmd: self.clone(), agent, admin, address: None }
    }
}

impl Server {
    /// Listens on `host:port`, whatever the environment says.
    pub fn at(self, address: impl Into<String>) -> Self {
        Self { address: Some(address.into()), ..self }
    }

    /// Changes the admin routes, such as to give them an operator token.
    pub fn admin(self, change: impl FnOnce(Admin) -> Admin) -> Self {
        Self { admin: change(self.admin), ..self }
    }

    async fn start(self) -> Result<Listening, Error> {
        let Self { swarmd, mut agent, admin, address } = self;
        let environment = &swarmd.environment;
        if let Some(url) = environment.setting("PUBLIC_URL") {
            let wrong =
                |error| Error::Config(format!("{}: {error}", environment.name("PUBLIC_URL")));
            agent = agent.with_public_url(url).map_err(wrong)?;
        }
        let address = match address {
            Some(address) => address,
            None => {
                let port: u16 = environment.parse("PORT", "a port number")?.unwrap_or(8080);
                let host = environment.get("HOST").unwrap_or("0.0.0.0").trim_matches(['[', ']']);
                if host.contains(':') {
                    format!("[{host}]:{port}")
                } else {
                    format!("{host}:{port}")
                }
            }
        };
        let unable = |cause: std::io::Error| Error::Listen {
            address: address.clone(),
            cause: cause.to_string(),
        };
        let listener = tokio::net::TcpListener::bind(&address).await.map_err(unable)?;

        let is_configured = swarmd.agent_id().is_some();
        if let Some(refresh) = is_configured.then(|| admin.start_refresh()).flatten() {
            tokio::time::timeout(FIRST_REFRESH, refresh).await.ok();
        }
        agent.start();
        let listening = Listening::with(listener, admin.into_router().fallback_service(agent))
            .map_err(unable)?;
        if is_configured {
            tokio::spawn(async move {
                if let Err(error) = swarmd.refresh_card().await {
                    tracing::warn!(%error, "the registry did not fetch this agent's card");
                }
            });
        }
        Ok(listening)
    }
}

impl IntoFuture for Server {
    type Output = Result<Listening, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("agent", &self.agent)
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
