use std::sync::Arc;

use http::Uri;
use meshling_carrier::urls::{base_url, without_secrets};
use meshling_tokens::{Client, Tokens};
use meshling_webhook::Secret;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::{Origin, Url};

use crate::{Environment, Error, McpRelay, Platform, api::Settings};

/// Who an agent is, and on which Swarmd. It reads the JSON that `POST /admin/configure` takes.
#[derive(Clone, Debug, Deserialize)]
pub struct Credentials {
    agent_id: String,
    client_secret: SecretString,
    base_url: Option<String>,
    token_url: Option<String>,
    webhook_secret: Option<SecretString>,
}

impl Credentials {
    /// The agent's ID, which is its OAuth client ID too, and its secret.
    pub fn new(agent_id: impl Into<String>, client_secret: impl Into<String>) -> Self {
        let (agent_id, client_secret) = (agent_id.into(), client_secret.into().into());
        Self { agent_id, client_secret, base_url: None, token_url: None, webhook_secret: None }
    }

    /// The platform's API and its token endpoint. A runtime's first credentials need these, and
    /// later ones keep them.
    #[must_use]
    pub fn urls(self, base_url: impl Into<String>, token_url: impl Into<String>) -> Self {
        Self { base_url: Some(base_url.into()), token_url: Some(token_url.into()), ..self }
    }

    /// The key of the platform's webhooks. Later credentials without one keep it.
    #[must_use]
    pub fn webhook_secret(self, secret: impl Into<String>) -> Self {
        Self { webhook_secret: Some(secret.into().into()), ..self }
    }

    /// Fills the gaps of a runtime's first credentials.
    pub(crate) fn completed(mut self, environment: &Environment) -> Result<Self, Error> {
        if self.base_url.is_none()
            && self.token_url.is_none()
            && let Some((base, token)) = environment.urls()?
        {
            self = self.urls(base, token);
        }
        self.webhook_secret =
            self.webhook_secret.or_else(|| environment.setting("WEBHOOK_SECRET").map(Into::into));
        Ok(self)
    }

    /// The first member that is there but empty.
    pub(crate) fn empty_member(&self) -> Option<&'static str> {
        let members = [
            ("agent_id", Some(self.agent_id.as_str())),
            ("client_secret", Some(self.client_secret.expose_secret())),
            ("base_url", self.base_url.as_deref()),
            ("token_url", self.token_url.as_deref()),
            ("webhook_secret", self.webhook_secret.as_ref().map(ExposeSecret::expose_secret)),
        ];
        members
            .into_iter()
            .find(|(_, value)| value.is_some_and(|value| value.trim().is_empty()))
            .map(|(name, _)| name)
    }
}

/// One set of credentials, checked, with the tokens that they have earned.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) agent_id: String,
    /// As it was given, less any final slash, since the token endpoint compares it as text.
    pub(crate) base_url: String,
    base: Url,
    pub(crate) origin: Origin,
    token_url: String,
    pub(crate) webhook_secret: Option<Secret>,
    pub(crate) platform: Tokens<Platform>,
    pub(crate) relay: Tokens<McpRelay>,
}

impl Identity {
    pub(crate) fn new(
        given: Credentials,
        before: Option<&Self>,
        settings: &Settings,
    ) -> Result<Arc<Self>, Error> {
        if let Some(member) = given.empty_member() {
            return Err(Error::Config(format!("{member} is empty")));
        }
        let (base_url, base) =
            url("base_url", given.base_url.as_ref().or(before.map(|before| &before.base_url)))?;
        let (token_url, token) =
            url("token_url", given.token_url.as_ref().or(before.map(|before| &before.token_url)))?;
        let token =
            token.as_str().parse().map_err(|error| Error::Config(format!("token_url: {error}")))?;
        let client =
            Client::new(settings.http.clone(), token, given.agent_id.trim(), given.client_secret)
                .with_limits(settings.attempts, settings.timeout);
        let webhook_secret = given.webhook_secret.map(|secret| Secret::new(secret.expose_secret()));
        Ok(Arc::new(Self {
            agent_id: given.agent_id.trim().into(),
            webhook_secret: webhook_secret.or_else(|| before?.webhook_secret.clone()),
            platform: Tokens::new(client.clone(), &base_url),
            relay: Tokens::new(client, format!("{base_url}/relay")),
            origin: base.origin(),
            base,
            base_url,
            token_url,
        }))
    }

    /// The platform and the agent, which is all that a new secret leaves the same.
    pub(crate) fn grantee(&self) -> (&str, &str) {
        (&self.base_url, &self.agent_id)
    }

    /// Whether `url` has the base's very scheme, host and port, which spares parsing it.
    pub(crate) fn is_written_as_base(&self, url: &Uri) -> bool {
        url.scheme_str() == Some(self.base.scheme())
            && url.authority().is_some_and(|given| given.as_str() == self.base.authority())
    }

    /// The URL with these path segments under the base.
    pub(crate) fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

fn url(name: &str, text: Option<&String>) -> Result<(String, Url), Error> {
    let text = text.ok_or_else(|| Error::Config(format!("{name} is needed the first time")))?;
    let text = text.trim().trim_end_matches('/');
    let url = base_url(text).ok_or_else(|| {
        let shown = without_secrets(text);
        Error::Config(format!(
            "{name} must be http(s)://host[:port][/path], with no user or query, not {shown:?}"
        ))
    })?;
    Ok((text.into(), url))
}
