//! HTTP to the platform, with a token of the right audience.

use std::{
    fmt,
    num::NonZeroU32,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, StatusCode};
use meshling_carrier::{
    Body, CarrierError, HeadTimeout, Http, Outcome, Turn,
    retry::{is_harmless, with_retries},
    urls::{http_url, without_secrets},
};
use meshling_tokens::{Audience, BearerSource, Token, Tokens, send_authorized};
use parking_lot::RwLock;
use url::Origin;

use crate::{Credentials, Error, credentials::Identity};

/// For a tool, an agent or a model, all of which may think for a while.
pub(crate) const PATIENCE: Duration = Duration::from_mins(5);
/// A request is kept whole, since a 401 means sending it again.
const MAX_REQUEST: usize = 32 * 1024 * 1024;

/// The audience of the registry, the A2A relay and the LLM gateway.
#[derive(Debug)]
pub struct Platform;

/// The audience of the MCP relay.
#[derive(Debug)]
pub struct McpRelay;

impl Audience for Platform {
    const SCOPE: &str = "swarmd:api";
}

impl Audience for McpRelay {
    const SCOPE: &str = "mcp:call";
}

/// Picks an audience's tokens.
type Pick<A> = fn(&Identity) -> &Tokens<A>;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) http: Http,
    pub(crate) timeout: Duration,
    pub(crate) attempts: NonZeroU32,
    pub(crate) origins: Vec<Origin>,
}

/// The settings, and the credentials in force.
#[derive(Debug)]
pub(crate) struct Access {
    pub(crate) settings: Settings,
    identity: RwLock<Option<Arc<Identity>>>,
}

impl Access {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, identity: RwLock::default() })
    }

    pub(crate) fn identity(&self) -> Result<Arc<Identity>, Error> {
        self.identity.read().clone().ok_or(Error::NotConfigured)
    }

    pub(crate) fn configure(&self, credentials: Credentials) -> Result<(), Error> {
        let mut identity = self.identity.write();
        *identity = Some(Identity::new(credentials, identity.as_deref(), &self.settings)?);
        Ok(())
    }
}

/// HTTP to the platform as a [`tower::Service`], with tokens for the audience `A`, the
/// correlation ID and retries. It follows [`Swarmd::configure`](crate::Swarmd::configure).
///
/// Only the relay's tokens open an MCP session:
///
/// ```
/// # async fn open(swarmd: meshling_swarmd::Swarmd, server: meshling_swarmd::Uuid) {
/// swarmd.relay().session(server).await;
/// # }
/// ```
///
/// ```compile_fail,E0599
/// # async fn open(swarmd: meshling_swarmd::Swarmd, server: meshling_swarmd::Uuid) {
/// swarmd.platform().session(server).await;
/// # }
/// ```
pub struct Api<A> {
    pub(crate) access: Arc<Access>,
    pick: Pick<A>,
}

impl<A: Audience> Api<A> {
    pub(crate) fn new(access: Arc<Access>, pick: Pick<A>) -> Self {
        Self { access, pick }
    }

    /// A fresh token, for a client of your own.
    pub async fn token(&self) -> Result<Token<A>, Error> {
        self.token_for(None).await
    }

    /// Sends a request to a URL of the platform. Any status but 401 is a response, not an error.
    /// One that changes something is repeated only after a 401 or a failure to connect.
    pub async fn send(&self, request: Request<impl Into<Body>>) -> Result<Response<Body>, Error> {
        Ok(self.clone().exchange(request.map(Into::into)).await?)
    }

    async fn exchange(self, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        let url = request.uri().to_string();
        let origin = http_url(&url)
            .ok_or_else(|| Error::ForeignOrigin(without_secrets(&url)).carried())?
            .origin();
        let (mut request, turn) = (buffered(request).await?, Turn::current());
        turn.mark(request.headers_mut());

        let Settings { http, timeout, attempts, .. } = &self.access.settings;
        let is_harmless = is_harmless(&request);
        let asked = request.extensions().get().map(|&HeadTimeout(limit)| limit);
        let patience = asked.unwrap_or(if is_harmless { *timeout } else { PATIENCE });
        let source = Destination { api: &self, origin };
        let attempt =
            || send_authorized(&source, &request, |request| http.send_within(patience, request));
        let response = with_retries(attempts.get(), is_harmless, attempt).await?;
        turn.adopt(response.headers());
        if response.status() == StatusCode::UNAUTHORIZED {
            Err(Error::Authentication.carried())
        } else {
            Ok(response)
        }
    }

    async fn token_for(&self, origin: Option<&Origin>) -> Result<Token<A>, Error> {
        loop {
            let identity = self.access.identity()?;
            let is_trusted = |origin| {
                origin == &identity.origin || self.access.settings.origins.contains(origin)
            };
            if let Some(foreign) = origin.filter(|origin| !is_trusted(origin)) {
                return Err(Error::ForeignOrigin(foreign.ascii_serialization()));
            }
            let token = (self.pick)(&identity).get().await;
            // Otherwise the secret was replaced while it was being shown.
            if token.is_ok() || Arc::ptr_eq(&identity, &self.access.identity()?) {
                return Ok(token?);
            }
        }
    }
}

impl<A: Audience> tower::Service<Request<Body>> for Api<A> {
    type Response = Response<Body>;
    type Error = CarrierError;
    type Future = BoxFuture<'static, Result<Response<Body>, CarrierError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CarrierError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().exchange(request))
    }
}

impl<A> Clone for Api<A> {
    fn clone(&self) -> Self {
        Self { access: self.access.clone(), ..*self }
    }
}

impl<A: Audience> fmt::Debug for Api<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").field("scope", &A::SCOPE).finish_non_exhaustive()
    }
}

/// Tokens for one request. The origin is checked against the very credentials that issue each.
struct Destination<'a, A> {
    api: &'a Api<A>,
    origin: Origin,
}

impl<A: Audience> BearerSource for Destination<'_, A> {
    type Lease = Token<A>;

    async fn lease(&self) -> Result<Token<A>, CarrierError> {
        self.api.token_for(Some(&self.origin)).await.map_err(Error::carried)
    }

    fn refused(&self, token: &Token<A>) {
        token.evict();
    }
}

async fn buffered(request: Request<Body>) -> Result<Request<Bytes>, CarrierError> {
    let (head, body) = request.into_parts();
    let body = body
        .bytes(MAX_REQUEST)
        .await
        .map_err(|error| CarrierError::new(Outcome::NeverSent, error))?;
    Ok(Request::from_parts(head, body))
}
