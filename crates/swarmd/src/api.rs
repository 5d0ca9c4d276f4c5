//! HTTP to the platform, with a token of the right audience.

use std::{
    fmt,
    num::NonZeroU32,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response, StatusCode, Uri};
use meshling_carrier::{
    Body, CarrierError, HeadTimeout, Http, Turn,
    retry::{is_harmless, with_retries},
    urls::{http_url, without_secrets},
};
use meshling_tokens::{Audience, BearerSource, Token, Tokens, buffered, send_authorized};
use parking_lot::RwLock;
use url::Origin;

use crate::{Credentials, Error, credentials::Identity};

/// For a tool, an agent or a model, all of which may think for a while.
pub(crate) const PATIENCE: Duration = Duration::from_mins(5);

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

/// In a request's extensions: its response, of at most this size, is read within the attempt.
#[derive(Clone, Copy)]
pub(crate) struct Whole(pub(crate) usize);

/// Picks an audience's tokens.
type Pick<A> = fn(&Identity) -> &Tokens<A>;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) message_limit: usize,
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
/// Only the relay's audience has a method for MCP:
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
        let first = self.access.identity()?;
        self.token_like(&first).await
    }

    /// Sends a request to a URL of the platform. Any status but 401 is a response, not an error.
    /// One that changes something is repeated only after a 401 or a failure to connect.
    pub async fn send(&self, request: Request<impl Into<Body>>) -> Result<Response<Body>, Error> {
        Ok(self.clone().exchange(request.map(Into::into)).await?)
    }

    async fn exchange(self, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        let first = self.access.identity().map_err(Error::carried)?;
        self.check_origin(request.uri(), &first).map_err(Error::carried)?;
        let (mut request, turn) = (buffered(request).await?, Turn::current());
        turn.mark(request.headers_mut());

        let Settings { http, timeout, attempts, .. } = &self.access.settings;
        let is_harmless = is_harmless(&request);
        let asked = request.extensions().get().map(|&HeadTimeout(limit)| limit);
        let patience = asked.unwrap_or(if is_harmless { *timeout } else { PATIENCE });
        let send = |request: Request<Body>| async move {
            match request.extensions().get() {
                Some(&Whole(limit)) => {
                    Ok(http.fetch(patience, limit, request).await?.map(Body::from))
                }
                None => http.send_within(patience, request).await,
            }
        };
        let source = Caller { api: &self, first };
        let attempt = || send_authorized(&source, &request, send);
        let response =
            with_retries(attempts.get(), is_harmless, attempt).await.map_err(|error| {
                match error.downcast_ref() {
                    // It has had its retries here, but a longer wait, such as for a task, may outlast it.
                    Some(token @ Error::Token(_)) => {
                        CarrierError::new(token.outcome(), token.clone())
                    }
                    _ => error,
                }
            })?;
        turn.adopt(response.headers());
        if response.status() == StatusCode::UNAUTHORIZED {
            Err(Error::Authentication.carried())
        } else {
            Ok(response)
        }
    }

    fn check_origin(&self, url: &Uri, identity: &Identity) -> Result<(), Error> {
        if identity.is_written_as_base(url) {
            return Ok(());
        }
        let root = url.scheme().zip(url.authority());
        let root = root.and_then(|(scheme, host)| http_url(&format!("{scheme}://{host}")));
        match root.map(|root| root.origin()) {
            Some(origin)
                if origin == identity.origin || self.access.settings.origins.contains(&origin) =>
            {
                Ok(())
            }
            _ => Err(Error::ForeignOrigin(without_secrets(&url.to_string()))),
        }
    }

    /// A token for the agent and platform of `first`, from their newest secret.
    async fn token_like(&self, first: &Arc<Identity>) -> Result<Token<A>, Error> {
        let newest = || {
            let current =
                self.access.identity().ok().filter(|current| current.grantee() == first.grantee());
            current.unwrap_or_else(|| first.clone())
        };
        loop {
            let identity = newest();
            let token = (self.pick)(&identity).get().await;
            // Otherwise the secret was replaced while it was being shown.
            if token.is_ok() || Arc::ptr_eq(&identity, &newest()) {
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

/// Tokens for one request, which finishes as the agent that began it.
struct Caller<'a, A> {
    api: &'a Api<A>,
    first: Arc<Identity>,
}

impl<A: Audience> BearerSource for Caller<'_, A> {
    type Lease = Token<A>;

    async fn lease(&self) -> Result<Token<A>, CarrierError> {
        self.api.token_like(&self.first).await.map_err(Error::carried)
    }

    fn refused(&self, token: &Token<A>) {
        token.evict();
    }
}
