use std::{
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use meshling_carrier::{Http, HttpService, urls};

use crate::{Credentials, Environment, Error, Swarmd, api::Settings};

const TIMEOUT_SECONDS: u64 = 30;
const ATTEMPTS: u32 = 3;

/// The settings of a [`Swarmd`]. Those given here win over its [`Environment`].
#[derive(Debug, Default)]
#[must_use]
pub struct Builder {
    environment: Environment,
    credentials: Option<Credentials>,
    timeout: Option<Duration>,
    attempts: Option<u32>,
    message_limit: Option<usize>,
    origins: Vec<String>,
    http: Http,
}

impl Builder {
    /// Where the settings of the runtime, its server and its models are read. If that has no
    /// credentials at all, the runtime starts without any.
    pub fn environment(self, environment: Environment) -> Self {
        Self { environment, ..self }
    }

    /// Who the agent is. Without these, it waits for [`Swarmd::configure`].
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Bounds each request for a token, to the registry, or for a list of tools. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How often a request is tried, the first time included. The default is 3.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// The largest MCP message, in bytes. The default is 8 MiB.
    pub fn message_limit(self, bytes: usize) -> Self {
        Self { message_limit: Some(bytes), ..self }
    }

    /// Lets tokens go to this origin too, should an agent's card name it.
    pub fn trust_origin(mut self, url: impl Into<String>) -> Self {
        self.origins.push(url.into());
        self
    }

    /// Sends every request through `service`, instead of ordinary HTTP. It must neither follow
    /// redirects nor retry.
    pub fn carrier(self, service: impl HttpService) -> Self {
        Self { http: Http::new(service), ..self }
    }

    /// Checks the settings. Nothing is sent until the first call.
    pub fn build(self) -> Result<Swarmd, Error> {
        let environment = self.environment;
        let seconds = environment
            .parse(&environment.name("TIMEOUT"), "a whole number of seconds, 1 or more")?;
        let timeout = Duration::from_secs(seconds.map_or(TIMEOUT_SECONDS, NonZeroU64::get));
        let attempts = environment
            .parse(&environment.name("MAX_RETRIES"), "1 or more, as it counts the first attempt")?;
        let attempts =
            NonZeroU32::new(self.attempts.or(attempts.map(NonZeroU32::get)).unwrap_or(ATTEMPTS));
        let origin = |text: &String| {
            let url = urls::http_url(text).map(|url| url.origin());
            url.ok_or_else(|| {
                Error::Config(format!("{:?} is not an origin", urls::without_secrets(text)))
            })
        };
        let telemetry = environment.setting("TELEMETRY_BASE_URL").map(String::from);
        let settings = Settings {
            message_limit: self.message_limit.unwrap_or(meshling_mcp_relay::MAX_MESSAGE),
            http: self.http,
            timeout: self.timeout.unwrap_or(timeout),
            attempts: attempts.ok_or_else(|| Error::Config("attempts must be 1 or more".into()))?,
            origins: self.origins.iter().chain(&telemetry).map(origin).collect::<Result<_, _>>()?,
        };
        let credentials = match self.credentials {
            None if environment.has_credentials() => Some(environment.credentials()?),
            given => given,
        };
        let swarmd = Swarmd::new(settings, environment);
        credentials.map(|credentials| swarmd.configure(credentials)).transpose()?;
        Ok(swarmd)
    }
}
