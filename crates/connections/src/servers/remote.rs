//! A server over HTTP.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use meshling_carrier::{Body, CarrierError, Http, Outcome, redacted, urls};
use meshling_credentials::Credentials;
use meshling_mcp_relay::{self as mcp, Elicitor, Session};
use meshling_oauth::Challenge;
use meshling_tokens::{buffered, with_renewal};
use parking_lot::Mutex;
use url::Url;

use super::{Resolved, Tag};
use crate::Error;

const MAX_COMPLAINT: usize = 64 * 1024;
const TOKEN_REFUSED: &str = "the server refuses its token";

/// A 401 that no token can mend within this session. The request may be retried on a new one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct SessionRejected(pub(crate) Error);

/// The HTTP under one session.
struct Link {
    credentials: Credentials,
    /// The user whose session it is, unless it is everyone's.
    caller: Option<Arc<str>>,
    url: Url,
    http: Http,
    tag: Tag,
    authorization: Mutex<Arc<Authorization>>,
}

/// The headers of a link's requests.
struct Authorization {
    resolved: Resolved,
    headers: HeaderMap,
    is_refused: AtomicBool,
}

pub(super) async fn open(
    credentials: &Credentials,
    caller: Option<Arc<str>>,
    resolved: Resolved,
    tag: Tag,
    elicitor: Option<Elicitor>,
) -> Result<Session, mcp::Error> {
    let unusable = |reason: String| Error::unusable(&resolved.server.id, reason).carried();
    let endpoint = resolved.server.endpoint.as_deref().unwrap_or_default();
    let url = urls::http_url(endpoint).ok_or_else(|| {
        unusable(format!(
            "its endpoint {:?} is not an http or https URL",
            urls::without_secrets(endpoint)
        ))
    })?;
    let uri = url.as_str().parse().map_err(|error| unusable(format!("{error}")))?;
    let link = Arc::new(Link {
        credentials: credentials.clone(),
        caller,
        http: credentials.web().trusting(&url).to(&url).clone(),
        authorization: Mutex::new(Authorization::new(resolved, &url).map_err(Error::carried)?),
        url,
        tag,
    });
    Session::with_url(tower::service_fn(move |request| link.clone().send(request)), uri, elicitor)
        .await
}

impl Link {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        let request = buffered(request).await?;
        let is_renewed = AtomicBool::new(false);
        let send = |authorization: &Arc<Authorization>| {
            let is_renewed = is_renewed.load(Ordering::Relaxed);
            self.attempt(request.clone().map(Body::from), authorization.clone(), is_renewed)
        };
        let refused = |authorization: &Arc<Authorization>| {
            for secret in &authorization.resolved.secrets {
                self.credentials.refused(secret);
            }
            authorization.is_refused.store(true, Ordering::Release);
            is_renewed.store(true, Ordering::Relaxed);
        };
        let (authorization, response) = with_renewal(|| self.lease(), send, refused).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let cause = match response.status() {
            StatusCode::UNAUTHORIZED => TOKEN_REFUSED,
            StatusCode::FORBIDDEN
                if Challenge::of(response.headers())
                    .is_some_and(|asked| asked.wants_more_scope()) =>
            {
                "the server wants more than was granted"
            }
            _ => return Ok(self.redact(response).await),
        };
        let challenge = Challenge::of(response.headers());
        let refusal = authorization.refusal(response.status(), cause, challenge);
        Err(CarrierError::new(Outcome::Refused, refusal))
    }

    async fn attempt(
        &self,
        mut request: Request<Body>,
        authorization: Arc<Authorization>,
        is_renewed: bool,
    ) -> Result<Response<Body>, CarrierError> {
        let is_in_session = request.headers().contains_key("mcp-session-id");
        for (name, value) in &authorization.headers {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        let response = self.http.send(request).await?;
        if is_in_session && response.status() == StatusCode::UNAUTHORIZED {
            // Some servers answer a session that they have forgotten with a bare 401, and some
            // tie a session to the token that opened it.
            let challenge = Challenge::of(response.headers());
            if challenge.is_none() || is_renewed {
                return Err(self.reject_session(&authorization, challenge));
            }
        }
        Ok(response)
    }

    /// The headers in use, or else new ones if the server has refused those.
    async fn lease(&self) -> Result<Arc<Authorization>, CarrierError> {
        let old = self.authorization.lock().clone();
        if !old.is_refused.load(Ordering::Acquire) {
            return Ok(old);
        }
        // After an edit the credentials may be meant for another server, or be another person's.
        let server = &old.resolved.server;
        if self.credentials.workspace().config().server(&server.id).ok() != Some(server) {
            return Err(self.reject_session(&old, None));
        }
        let resolved = Resolved::new(&self.credentials, server, self.caller.as_deref()).await?;
        if resolved.owners() != old.resolved.owners() {
            return Err(self.reject_session(&old, None));
        }
        let new = Authorization::new(resolved, &self.url)?;
        self.tag.renew(&new.resolved);
        *self.authorization.lock() = new.clone();
        Ok(new)
    }

    fn reject_session(
        &self,
        refused: &Authorization,
        challenge: Option<Challenge>,
    ) -> CarrierError {
        self.tag.retire();
        let refusal = refused.refusal(StatusCode::UNAUTHORIZED, TOKEN_REFUSED, challenge);
        CarrierError::new(Outcome::Refused, SessionRejected(refusal))
    }

    /// A server's complaint may quote what it was sent, and ends up in our errors.
    async fn redact(&self, response: Response<Body>) -> Response<Body> {
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&body.bytes(MAX_COMPLAINT).await.unwrap_or_default())
            .into_owned();
        Response::from_parts(head, redacted(text, self.tag.confidential()).into())
    }
}

impl Authorization {
    fn new(resolved: Resolved, url: &Url) -> Result<Arc<Self>, Error> {
        resolved.secrets.iter().try_for_each(|secret| secret.check_destination(url))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &resolved.values {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = header.ok_or_else(|| {
                let reason = format!(
                    "the header {name:?} has a line break, or another character that HTTP forbids"
                );
                Error::unusable(&resolved.server.id, reason)
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Arc::new(Self { resolved, headers, is_refused: AtomicBool::new(false) }))
    }

    fn refusal(&self, status: StatusCode, cause: &str, challenge: Option<Challenge>) -> Error {
        let Resolved { server, secrets, .. } = &self.resolved;
        let scopes = challenge.unwrap_or_default().scopes;
        let consent =
            secrets.iter().rev().find_map(|secret| secret.consent_required(cause, &scopes));
        consent.map_or_else(
            || Error::Unauthorized {
                server: server.id.clone(),
                status: status.as_u16(),
                had_secret: !secrets.is_empty(),
                scopes,
            },
            Error::from,
        )
    }
}
