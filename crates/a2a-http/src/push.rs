//! Webhooks, to which an agent posts a task once it has ended or needs its caller.

use std::fmt;

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subtle::ConstantTimeEq;

use crate::{Error, Event, message::or_default};

pub(crate) const TOKEN_HEADER: &str = "x-a2a-notification-token";

/// Where an agent sends a task's push notifications. Its `Debug` shows no secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PushConfig {
    /// Unique within its task. If it is empty, the agent chooses one.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The webhook.
    pub url: String,
    /// A secret that the agent sends back with each notification.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    authentication: Option<Authentication>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireAuthentication")]
struct Authentication {
    scheme: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    credentials: Option<String>,
}

/// 0.3 has a list of schemes where 1.0 has one.
#[derive(Deserialize)]
struct WireAuthentication {
    scheme: Option<String>,
    schemes: Option<Vec<String>>,
    credentials: Option<String>,
}

impl From<WireAuthentication> for Authentication {
    fn from(wire: WireAuthentication) -> Self {
        let scheme = wire.scheme.into_iter().chain(wire.schemes.into_iter().flatten()).next();
        Self { scheme: scheme.unwrap_or_default(), credentials: wire.credentials }
    }
}

impl PushConfig {
    /// The webhook at `url`, with no secret.
    pub fn new(url: impl Into<String>) -> Self {
        Self { id: String::new(), url: url.into(), token: None, authentication: None }
    }

    /// Has the agent send `token` with each notification, for [`read`](Self::read) to check.
    #[must_use]
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Has the agent send an `Authorization` header, with a `scheme` such as `Bearer`.
    #[must_use]
    pub fn with_authorization(self, scheme: &str, credentials: impl Into<String>) -> Self {
        let credentials = Some(credentials.into());
        Self { authentication: Some(Authentication { scheme: scheme.into(), credentials }), ..self }
    }

    /// Reads a request that came to this webhook, in either version. It fails with
    /// [`Error::WrongToken`] if this has a token and the request does not carry it.
    pub fn read(&self, headers: &HeaderMap, body: &[u8]) -> Result<Event, Error> {
        let sent = headers.get(TOKEN_HEADER).map_or(&[][..], |value| value.as_bytes());
        if self.token.as_ref().is_some_and(|token| !bool::from(token.as_bytes().ct_eq(sent))) {
            return Err(Error::WrongToken);
        }
        Event::from_result(serde_json::from_slice(body).map_err(Error::bad_answer)?)
    }

    /// The value of a notification's `Authorization` header.
    pub(crate) fn authorization(&self) -> Option<String> {
        let Authentication { scheme, credentials } = self.authentication.as_ref()?;
        Some(format!("{scheme} {}", credentials.as_ref()?))
    }

    /// Reads a webhook that comes with its task's ID. 0.3 has it one level down.
    pub(crate) fn of_task(json: &Value) -> Result<Self, serde_json::Error> {
        Self::deserialize(json.get("pushNotificationConfig").unwrap_or(json))
    }
}

impl fmt::Debug for PushConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = meshling_carrier::urls::without_secrets(&self.url);
        f.debug_struct("PushConfig")
            .field("id", &self.id)
            .field("url", &url)
            .finish_non_exhaustive()
    }
}
