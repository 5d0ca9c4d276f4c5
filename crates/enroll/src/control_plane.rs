//! The control plane's HTTP: protobuf bodies, signed challenges, and the two retries.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use meshling_carrier::{excerpt, urls::is_loopback, with_causes};
use meshling_identity::{Challenge, ChallengeError};
use meshling_wire::names::{
    CHALLENGE_SIGNATURE_HEADER, CHALLENGE_TIME_HEADER, PROTOBUF_MEDIA_TYPE,
};
use prost::Message;
use reqwest::{
    Client, Method, RequestBuilder, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, DATE, HeaderMap, RETRY_AFTER},
    redirect,
};
use url::Url;

use crate::{Clock, Error, state::blocking};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 1024 * 1024;

/// The whole mesh shares one enrollment limiter, so a fleet that starts at once must queue.
const MAX_BUSY_RETRIES: u32 = 30;
const MAX_RETRY_AFTER: u64 = 30;

#[derive(Debug)]
pub(crate) struct ControlPlane {
    url: String,
    client: Client,
    clock: Clock,
}

impl ControlPlane {
    pub(crate) async fn new(text: &str, allow_insecure: bool, clock: Clock) -> Result<Self, Error> {
        let url = text.trim().trim_end_matches('/').to_owned();
        let parsed = checked_url(&url, allow_insecure)?;
        // A redirect would carry the token to an origin that it was not meant for.
        let mut builder = Client::builder().redirect(redirect::Policy::none());
        if is_loopback(&parsed) {
            builder = builder.no_proxy();
        }
        if parsed.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        // Building reads the system's certificates.
        let client =
            blocking(move || builder.build().map_err(|error| Error::Config(with_causes(&error))))
                .await?;
        Ok(Self { url, client, clock })
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// One exchange. `complete` finishes the request, signing any challenge at the time given.
    pub(crate) async fn call<M: Message + Default>(
        &self,
        method: Method,
        endpoint: &'static str,
        complete: impl Fn(RequestBuilder, SystemTime) -> RequestBuilder,
    ) -> Result<M, Error> {
        decode(endpoint, &self.call_raw(method, endpoint, complete).await?)
    }

    pub(crate) async fn call_raw(
        &self,
        method: Method,
        endpoint: &'static str,
        complete: impl Fn(RequestBuilder, SystemTime) -> RequestBuilder,
    ) -> Result<Vec<u8>, Error> {
        let (mut server_time, mut busy_retries) = (None, 0);
        loop {
            let request = self.client.request(method.clone(), format!("{}{endpoint}", self.url));
            let request = complete(
                request.header(ACCEPT, PROTOBUF_MEDIA_TYPE),
                server_time.unwrap_or(self.clock.now()),
            );
            let sent = tokio::time::timeout(TIMEOUT, self.send(endpoint, request)).await;
            let (status, headers, body) =
                sent.map_err(|_| self.unreachable(format!("no answer within {TIMEOUT:?}")))??;
            if status.is_success() {
                return Ok(body);
            }
            let message = String::from_utf8_lossy(&body);
            let is_stale = status == StatusCode::UNAUTHORIZED
                && message.contains(&ChallengeError::Stale.to_string());
            if is_stale
                && server_time.is_none()
                && let Some(date) = date(&headers)
            {
                tracing::warn!("this machine's clock is over 5 minutes from the control plane's");
                server_time = Some(date);
            } else if status == StatusCode::TOO_MANY_REQUESTS && busy_retries < MAX_BUSY_RETRIES {
                (server_time, busy_retries) = (None, busy_retries + 1);
                tokio::time::sleep(
                    retry_after(&headers).mul_f64(1.0 + rand::random::<f64>() / 2.0),
                )
                .await;
            } else {
                let message = match status.is_redirection() {
                    true => "redirects are not followed; use the URL that it leads to".into(),
                    false => quoted(&message),
                };
                return Err(Error::Refused { endpoint, status: status.as_u16(), message });
            }
        }
    }

    async fn send(
        &self,
        endpoint: &'static str,
        request: RequestBuilder,
    ) -> Result<(StatusCode, HeaderMap, Vec<u8>), Error> {
        let response = request.send().await;
        let response =
            response.map_err(|error| self.unreachable(with_causes(&error.without_url())))?;
        let (status, headers) = (response.status(), response.headers().clone());
        match Limited::new(reqwest::Body::from(response), MAX_ANSWER).collect().await {
            Ok(body) => Ok((status, headers, body.to_bytes().into())),
            Err(error) if error.is::<LengthLimitError>() => Err(Error::bad_answer(
                endpoint,
                format!("it is over the limit of {MAX_ANSWER} bytes"),
            )),
            Err(error) => Err(self.unreachable(with_causes(&*error))),
        }
    }

    fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { url: self.url.clone(), cause }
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

pub(crate) fn with_body(request: RequestBuilder, message: &impl Message) -> RequestBuilder {
    request.header(CONTENT_TYPE, PROTOBUF_MEDIA_TYPE).body(message.encode_to_vec())
}

pub(crate) fn with_challenge(request: RequestBuilder, challenge: &Challenge) -> RequestBuilder {
    request
        .header(CHALLENGE_TIME_HEADER, challenge.unix_ms)
        .header(CHALLENGE_SIGNATURE_HEADER, URL_SAFE_NO_PAD.encode(&challenge.signature))
}

/// A server's words, short and on one line.
pub(crate) fn quoted(message: &str) -> String {
    excerpt(message).replace(char::is_control, " ")
}

fn checked_url(text: &str, allow_insecure: bool) -> Result<Url, Error> {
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

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(2).min(MAX_RETRY_AFTER))
}
