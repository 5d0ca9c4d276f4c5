//! The control plane's HTTP: protobuf bodies, signed challenges, and the two retries.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{
    HeaderMap, Method, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, DATE},
};
use meshling_authz::Token;
use meshling_carrier::{BodyError, Direct, Http, excerpt, retry::retry_after, urls::is_loopback};
use meshling_identity::{Challenge, ChallengeError};
use meshling_runtime::time::sleep;
use meshling_wire::names::{
    CHALLENGE_SIGNATURE_HEADER, CHALLENGE_TIME_HEADER, PROTOBUF_MEDIA_TYPE,
};
use prost::Message;
use url::Url;

use crate::{Clock, Error};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 8 * 1024 * 1024;

/// The whole mesh shares one enrollment limiter, so a fleet that starts at once must queue.
const MAX_BUSY_RETRIES: u32 = 30;
const USUAL_RETRY_AFTER: Duration = Duration::from_secs(2);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) struct ControlPlane {
    /// With no slash at its end.
    url: String,
    base: Url,
    http: Http,
    clock: Clock,
}

/// What a request carries besides its method and endpoint.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub(crate) query: Option<(&'static str, String)>,
    pub(crate) bearer: Option<&'a Token>,
    /// For the headers. Some messages have a challenge inside them instead.
    pub(crate) challenge: Option<Challenge>,
    pub(crate) body: Option<Vec<u8>>,
}

impl Contents<'_> {
    pub(crate) fn message(message: &impl Message) -> Self {
        Self { body: Some(message.encode_to_vec()), ..Self::default() }
    }
}

impl ControlPlane {
    pub(crate) fn new(text: &str, allow_insecure: bool, clock: Clock) -> Result<Self, Error> {
        let url = text.trim().trim_end_matches('/').to_owned();
        let base = checked_url(&url, allow_insecure)?;
        let http = Http::new(Direct::proxying_plain_http().with_connect_timeout(TIMEOUT));
        Ok(Self { url, base, http, clock })
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// One exchange. `contents` is asked for each attempt, and signs any challenge at the time given.
    pub(crate) async fn call<'a, M: Message + Default>(
        &self,
        method: Method,
        endpoint: &'static str,
        contents: &(dyn Fn(SystemTime) -> Contents<'a> + Sync),
    ) -> Result<M, Error> {
        decode(endpoint, &self.call_raw(method, endpoint, contents).await?)
    }

    pub(crate) async fn call_raw<'a>(
        &self,
        method: Method,
        endpoint: &'static str,
        contents: &(dyn Fn(SystemTime) -> Contents<'a> + Sync),
    ) -> Result<Bytes, Error> {
        let (mut server_time, mut busy_retries) = (None, 0);
        loop {
            let contents = contents(server_time.unwrap_or(self.clock.now()));
            let (head, body) = self.send(method.clone(), endpoint, contents).await?.into_parts();
            let status = head.status;
            if status.is_success() {
                return Ok(body);
            }
            let message = String::from_utf8_lossy(&body);
            let is_stale = status == StatusCode::UNAUTHORIZED
                && message.contains(&ChallengeError::Stale.to_string());
            if is_stale
                && server_time.is_none()
                && let Some(date) = date(&head.headers)
            {
                tracing::warn!("this machine's clock is over 5 minutes from the control plane's");
                server_time = Some(date);
            } else if status == StatusCode::TOO_MANY_REQUESTS && busy_retries < MAX_BUSY_RETRIES {
                server_time = None;
                busy_retries += 1;
                let asked = retry_after(&head.headers).unwrap_or(USUAL_RETRY_AFTER);
                let jitter = 1.0 + rand::random::<f64>() / 2.0;
                sleep(asked.min(MAX_RETRY_AFTER).mul_f64(jitter)).await;
            } else {
                let message = match status.is_redirection() {
                    true => "redirects are not followed; use the URL that it leads to".into(),
                    false => quoted(&message),
                };
                return Err(Error::Refused { endpoint, status: status.as_u16(), message });
            }
        }
    }

    /// Boxed, or every crate that awaits it would compile it again.
    fn send<'a>(
        &'a self,
        method: Method,
        endpoint: &'static str,
        contents: Contents<'a>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, Error>> {
        Box::pin(async move {
            let mut url = self.base.clone();
            url.set_path(&format!("{}{endpoint}", self.base.path().trim_end_matches('/')));
            if let Some((name, value)) = &contents.query {
                url.query_pairs_mut().append_pair(name, value);
            }
            let mut request = Request::builder()
                .method(method)
                .uri(url.as_str())
                .header(ACCEPT, PROTOBUF_MEDIA_TYPE);
            if let Some(token) = contents.bearer {
                request = request.header(AUTHORIZATION, format!("Bearer {}", token.to_base64()));
            }
            if let Some(challenge) = &contents.challenge {
                request = request.header(CHALLENGE_TIME_HEADER, challenge.unix_ms).header(
                    CHALLENGE_SIGNATURE_HEADER,
                    URL_SAFE_NO_PAD.encode(&challenge.signature),
                );
            }
            if contents.body.is_some() {
                request = request.header(CONTENT_TYPE, PROTOBUF_MEDIA_TYPE);
            }
            let mut request =
                request.body(contents.body.unwrap_or_default().into()).map_err(|error| {
                    Error::Config(format!("the control plane URL is not usable: {error}"))
                })?;
            if let Some(bearer) = request.headers_mut().get_mut(AUTHORIZATION) {
                bearer.set_sensitive(true);
            }
            let response = self.http.fetch(TIMEOUT, MAX_ANSWER, request).await;
            response.map_err(|error| match error.downcast_ref() {
                Some(BodyError::TooLarge(limit)) => {
                    Error::bad_answer(endpoint, format!("it is over the limit of {limit} bytes"))
                }
                _ if error.is_lasting() => Error::Config(error.to_string()),
                _ => Error::Unreachable { url: self.url.clone(), cause: error.to_string() },
            })
        })
    }
}

pub(crate) fn decode<M: Message + Default>(
    endpoint: &'static str,
    body: &[u8],
) -> Result<M, Error> {
    M::decode(body).map_err(|error| {
        Error::bad_answer(endpoint, format!("{error}; is this a control plane's URL?"))
    })
}

/// A server's words, short and on one line.
pub(crate) fn quoted(message: &str) -> String {
    excerpt(message).replace(char::is_control, " ")
}

pub(crate) fn checked_url(text: &str, allow_insecure: bool) -> Result<Url, Error> {
    let invalid = |reason: &str| Err(Error::Config(format!("the control plane URL {reason}")));
    match Url::parse(text) {
        // Not quoted, because a password or a query may be a secret.
        Ok(url)
            if !url.username().is_empty()
                || url.password().is_some()
                || text.contains(['?', '#']) =>
        {
            invalid("must have no user, password, query or fragment")
        }
        Ok(url) if url.scheme() == "https" => Ok(url),
        Ok(url) if url.scheme() == "http" && (allow_insecure || is_loopback(&url)) => Ok(url),
        Ok(url) if url.scheme() == "http" => invalid(&format!(
            "{text} would send tokens in the clear: use https://, or opt in with AGENTMESH_INSECURE_CONTROL_PLANE=true"
        )),
        _ => invalid("must look like https://mesh.example.com, or http://127.0.0.1:PORT"),
    }
}

fn date(headers: &HeaderMap) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(DATE)?.to_str().ok()?).ok()
}
