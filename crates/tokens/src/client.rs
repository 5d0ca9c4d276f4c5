use std::{num::NonZeroU32, time::Duration};

use http::{HeaderValue, Method, Request, Uri, header};
use meshling_carrier::{CallError, CarrierError, Http, Outcome, excerpt, retry::with_retries};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::form_urlencoded;

use crate::Bearer;

const MAX_ANSWER: usize = 64 * 1024;

/// An OAuth client with a secret, and its token endpoint.
#[derive(Clone, Debug)]
pub struct Client {
    http: Http,
    token_url: Uri,
    id: String,
    secret: SecretString,
    timeout: Duration,
    attempts: u32,
}

impl Client {
    /// A client that makes 3 attempts at each token, of 30 s each.
    pub fn new(http: Http, token_url: Uri, id: impl Into<String>, secret: SecretString) -> Self {
        Self {
            http,
            token_url,
            id: id.into(),
            secret,
            timeout: Duration::from_secs(30),
            attempts: 3,
        }
    }

    /// Other limits on asking for a token.
    #[must_use]
    pub fn with_limits(self, attempts: NonZeroU32, timeout: Duration) -> Self {
        Self { attempts: attempts.get(), timeout, ..self }
    }

    pub(crate) async fn mint(
        &self,
        scope: &str,
        resource: &str,
    ) -> Result<(Bearer, Duration), Error> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &self.id)
            .append_pair("client_secret", self.secret.expose_secret())
            .append_pair("scope", scope)
            .append_pair("resource", resource)
            .finish();
        let mut request = Request::new(form);
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.token_url.clone());
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert(header::CONTENT_TYPE, form_type);

        let send = || self.http.fetch(self.timeout, MAX_ANSWER, request.clone().map(Into::into));
        let response = with_retries(self.attempts, true, send).await.map_err(Error::Unreachable)?;
        let (status, answer) = (
            response.status(),
            serde_json::from_slice::<Value>(response.body()).unwrap_or_default(),
        );
        if !status.is_success() {
            // Any more of the answer could repeat the secret.
            let code = answer["error"]
                .as_str()
                .filter(|code| code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'));
            let code = code.filter(|code| !code.contains(self.secret.expose_secret())).map(excerpt);
            return Err(Error::Refused { status: status.as_u16(), code });
        }

        let seconds =
            answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let token = answer["access_token"].as_str().and_then(Bearer::new).zip(lifetime);
        token.ok_or_else(|| Error::BadAnswer("it needs an access_token and an expires_in".into()))
    }
}

/// Why there is no token.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// No answer came.
    #[error("could not get a token: {0}")]
    Unreachable(CarrierError),
    /// The answer was an HTTP error, with OAuth's error code if it had one.
    #[error(
        "the token endpoint answered with status {status}{}{}",
        code.as_ref().map(|code| format!(" ({code})")).unwrap_or_default(),
        match (status, code.as_deref()) {
            (_, Some("invalid_target")) => "; check the URL that the token is for",
            (400 | 401, _) => "; check the client's ID and secret",
            (404 | 405, _) => "; check the token URL",
            _ => "",
        }
    )]
    Refused { status: u16, code: Option<String> },
    /// The answer is not a token.
    #[error("the token endpoint's answer is not usable: {0}")]
    BadAnswer(String),
}

impl Error {
    /// How far the call that needed the token got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Refused { status: 400..=428, .. } => Outcome::Refused,
            _ => Outcome::NeverSent,
        }
    }
}

impl CallError for Error {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
    }
}
