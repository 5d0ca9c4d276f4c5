//! Streams that suit the provider. One that is known to take many calls at once gets one stream for
//! all of them. Any other may be a Go node, which reads one request at a time from a stream and has
//! room for few streams: each call there borrows a stream, and idle ones are soon closed.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryFutureExt, future::BoxFuture};
use lru::LruCache;
use meshling_carrier::Flight;
use meshling_identity::PeerId;
use meshling_mcp_relay::{
    FramedTransport, Handlers, HandlersId, Pool, PoolLimits, Seat, SerialPool, Session,
};
use meshling_runtime::time::{Instant, sleep};
use meshling_wire::frame::Codec;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::codec::Framed;

use super::{Target, as_carrier_error, from_carrier_error};
use crate::{
    Error, Token,
    call::Outbound,
    providers::{Provider, Route},
};

const KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// Long enough for several turns of other callers' idle streams.
const ROOM_LIMIT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

type Key = (PeerId, Target, HandlersId);

/// The sessions that were opened with one handle's token.
pub(in crate::call) struct Sessions {
    shared: Pool<Key, Opened>,
    serial: Mutex<LruCache<Key, Arc<Serial>>>,
}

/// For each service of each provider, an empty pool whose siblings all handles use.
pub(in crate::call) struct PoolFamilies(Mutex<LruCache<(PeerId, Target), SerialPool>>);

struct Serial {
    pool: SerialPool,
    /// The first session since the last reset, which showed that the provider has the service.
    probe: Flight<Opened, Error>,
    has_failed: AtomicBool,
}

/// The route that a session was opened on, and the handle's token at that time.
#[derive(Clone)]
pub(super) struct Opened {
    pub(super) route: Route,
    pub(super) token: Token,
}

/// Why a stream gave no session.
pub(super) enum OpenError {
    /// The provider hung up with no word, as a Go node does when it has no room just now.
    Busy(Error),
    Other(Error),
}

impl Sessions {
    pub(in crate::call) fn clear(&self) {
        self.shared.remove(|_| true);
        self.serial.lock().clear();
    }
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            shared: Pool::new(PoolLimits::of(KEPT.get())),
            serial: LruCache::sparse(KEPT).into(),
        }
    }
}

impl Default for PoolFamilies {
    fn default() -> Self {
        Self(LruCache::sparse(KEPT).into())
    }
}

impl Outbound {
    /// Makes sure that `provider` gives sessions. Returns the one that all calls share, if it takes that.
    pub(super) async fn prepare_session(
        &self,
        provider: &Provider,
        target: &Target,
        handlers: &Handlers,
    ) -> Result<Option<Session>, Error> {
        if !provider.shares_streams() {
            let serial = self.serial(provider, target, handlers);
            return Box::pin(self.probe(&serial, provider, target, handlers, None))
                .await
                .map(|()| None);
        }
        let key = (provider.id(), target.clone(), handlers.id());
        let open = || {
            self.open_session(provider, target, handlers).map_err(
                |(OpenError::Busy(error) | OpenError::Other(error))| as_carrier_error(error),
            )
        };
        let opened =
            self.sessions().shared.get(key, Seat::Personal, |opened| self.is_current(opened), open);
        opened.await.map(Some).map_err(from_carrier_error)
    }

    pub(super) async fn borrow_session(
        &self,
        provider: &Provider,
        target: &Target,
        handlers: &Handlers,
    ) -> Result<Session, Error> {
        let permit = Arc::new(self.layer.providers.call_permit(provider).await?);
        // The provider may have been banned, or its route lost, during that wait.
        let provider = &self.layer.providers.renew(provider).await?;
        let serial = self.serial(provider, target, handlers);
        self.probe(&serial, provider, target, handlers, Some(&permit)).await?;
        let open = || self.open_session(provider, target, handlers).map_ok(|(session, _)| session);
        let lent = retry_while_busy(provider, || serial.pool.lend(permit.clone(), open())).await;
        // The next call then probes while it chooses, and so can move to another provider.
        lent.inspect_err(|_| serial.has_failed.store(true, Ordering::Relaxed))
    }

    fn serial(&self, provider: &Provider, target: &Target, handlers: &Handlers) -> Arc<Serial> {
        let new = || {
            let mut families = self.layer.pool_families.0.lock();
            let first = || SerialPool::new(IDLE_LIMIT);
            let pool = families.get_or_insert((provider.id(), target.clone()), first).sibling();
            Arc::new(Serial { pool, probe: Flight::default(), has_failed: AtomicBool::new(false) })
        };
        let key = (provider.id(), target.clone(), handlers.id());
        self.sessions().serial.lock().get_or_insert(key, new).clone()
    }

    /// Starts the pool anew with one session, unless the last start still holds. Without a `permit` it
    /// waits for one first, since a caller that holds one may be waiting for this probe.
    async fn probe(
        &self,
        serial: &Serial,
        provider: &Provider,
        target: &Target,
        handlers: &Handlers,
        permit: Option<&Arc<OwnedSemaphorePermit>>,
    ) -> Result<(), Error> {
        let holds =
            |first: &Opened| self.is_current(first) && !serial.has_failed.load(Ordering::Relaxed);
        if serial.probe.peek(|first| first.is_some_and(holds)) == Some(true) {
            return Ok(());
        }
        let _permit = match permit {
            Some(held) => held.clone(),
            None => self.layer.providers.call_permit(provider).await?.into(),
        };
        let start = || async {
            let open = || self.open_session(provider, target, handlers);
            let (session, opened) = retry_while_busy(provider, open).await?;
            serial.pool.reset();
            serial.has_failed.store(false, Ordering::Relaxed);
            serial.pool.lend((), std::future::ready(Ok::<_, Error>(session))).await?;
            Ok(opened)
        };
        serial.probe.get(holds, start).await.map(drop)
    }

    /// Boxed, so that the usual call, which opens nothing, does not carry this future around.
    pub(super) fn open_session<'a>(
        &'a self,
        provider: &'a Provider,
        target: &'a Target,
        handlers: &'a Handlers,
    ) -> BoxFuture<'a, Result<(Session, Opened), OpenError>> {
        Box::pin(async move {
            let token = self.token();
            let shown = match target {
                Target::Catalog(spelling) if self.own.is_some() => self
                    .token_for_catalog(&token, spelling, provider.id())
                    .await
                    .map_err(OpenError::Other)?,
                _ => token.clone(),
            };
            let opened = self.layer.providers.open_mcp(provider, &shown, &target.spelling()).await;
            let Some((stream, route)) = opened.map_err(OpenError::Other)? else {
                let reason =
                    "it reset the stream, as a Go node does past 20 requests a second".into();
                return Err(OpenError::Busy(Error::Refused { peer: provider.id(), reason }));
            };
            // A reset counts too: it is how a Go node says that it has no such service.
            let has_reacted = Arc::new(AtomicBool::new(false));
            let reacting = has_reacted.clone();
            let limit = self.layer.tuning.message_limit;
            let frames = Framed::new(stream, Codec::new(limit))
                .inspect(move |_| reacting.store(true, Ordering::Relaxed));
            let session = Session::builder()
                .handlers(handlers)
                .start_limit(self.layer.tuning.start_limit)
                .over_frames(FramedTransport::new(frames).with_message_limit(limit));
            match session.await {
                Ok(session) => Ok((session, Opened { route, token })),
                Err(error) if has_reacted.load(Ordering::Relaxed) => {
                    Err(OpenError::Other(error.into()))
                }
                Err(error) => Err(OpenError::Busy(error.into())),
            }
        })
    }

    fn is_current(&self, opened: &Opened) -> bool {
        opened.route.is_fit() && opened.token == self.token()
    }
}

/// Makes `attempt` again while a provider that may be a Go node has no room. No request has left yet.
pub(super) async fn retry_while_busy<T, F: Future<Output = Result<T, OpenError>>>(
    provider: &Provider,
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let since = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt().await {
            Ok(opened) => return Ok(opened),
            Err(OpenError::Busy(error))
                if !provider.shares_streams() && since.elapsed() < ROOM_LIMIT =>
            {
                tracing::debug!(peer = %provider.id(), %error, "waiting for room at a provider");
            }
            Err(OpenError::Busy(error) | OpenError::Other(error)) => return Err(error),
        }
        sleep(pause.mul_f64(0.5 + rand::random::<f64>())).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
