use std::{
    fmt,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use meshling_carrier::{CarrierError, Flight};
use tokio::time::Instant;

use crate::{Bearer, BearerSource, Client, Error};

const MARGIN: Duration = Duration::from_mins(1);

/// Whom a token is for.
pub trait Audience: 'static {
    /// The scope that is asked for.
    const SCOPE: &str;
}

/// An access token for the audience `A`.
pub struct Token<A>(Arc<Issued>, PhantomData<fn() -> A>);

struct Issued {
    bearer: Bearer,
    at: Instant,
    fresh_for: Duration,
    is_refused: AtomicBool,
}

impl<A> Token<A> {
    /// The token itself.
    pub fn expose(&self) -> &str {
        self.0.bearer.expose()
    }

    /// Says that a server refused this token, so that it is not given out again. A newer one
    /// stays.
    pub fn evict(&self) {
        self.0.is_refused.store(true, Ordering::Release);
    }
}

impl<A> AsRef<Bearer> for Token<A> {
    fn as_ref(&self) -> &Bearer {
        &self.0.bearer
    }
}

impl<A: Audience> fmt::Debug for Token<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("scope", &A::SCOPE).finish_non_exhaustive()
    }
}

/// The tokens of one client for the audience `A`. Each is used until a minute before it expires,
/// or for half its life if that is longer.
pub struct Tokens<A> {
    client: Client,
    resource: String,
    current: Flight<Arc<Issued>, Error>,
    audience: PhantomData<fn() -> A>,
}

impl<A: Audience> Tokens<A> {
    /// Tokens for the RFC 8707 `resource`. None is asked for until it is needed.
    pub fn new(client: Client, resource: impl Into<String>) -> Self {
        Self {
            client,
            resource: resource.into(),
            current: Flight::default(),
            audience: PhantomData,
        }
    }

    /// A fresh token. Callers that need a new one at the same time share one request, and its
    /// failure too.
    pub async fn get(&self) -> Result<Token<A>, Error> {
        let is_fresh = |issued: &Arc<Issued>| {
            !issued.is_refused.load(Ordering::Acquire) && issued.at.elapsed() < issued.fresh_for
        };
        let mint = async || {
            let (bearer, lifetime) = self.client.mint(A::SCOPE, &self.resource).await?;
            let fresh_for = lifetime - MARGIN.min(lifetime / 2);
            Ok(Arc::new(Issued {
                bearer,
                at: Instant::now(),
                fresh_for,
                is_refused: AtomicBool::new(false),
            }))
        };
        Ok(Token(self.current.get(is_fresh, mint).await?, PhantomData))
    }
}

impl<A: Audience> BearerSource for Tokens<A> {
    type Lease = Token<A>;

    async fn lease(&self) -> Result<Token<A>, CarrierError> {
        self.get().await.map_err(|error| CarrierError::new(error.outcome(), error).lasting())
    }

    fn refused(&self, token: &Token<A>) {
        token.evict();
    }
}

impl<A: Audience> fmt::Debug for Tokens<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens")
            .field("scope", &A::SCOPE)
            .field("resource", &self.resource)
            .finish_non_exhaustive()
    }
}
