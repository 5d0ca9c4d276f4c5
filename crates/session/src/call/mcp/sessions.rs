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
use meshling_identity::PeerId;
use meshling_mcp_relay::{
    FramedTransport, Handlers, HandlersId, Pool, PoolLimits, Seat, SerialPool, Session,
};
use meshling_wire::frame::Codec;
use tokio::time::{Instant, sleep};
use tokio_util::codec::Framed;

use super::{Target, as_carrier_error, from_carrier_error};
use crate::{
    Error, Token,
    call::Outbound,
    error::Flights,
    providers::{Provider, Route},
};

const KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const IDLE_LIMIT: Duration = Duration::from_secs(3);
/// Long enough for several turns of other callers' idle streams.
const ROOM_LIMIT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

type Key = (PeerId, Target, HandlersId);

pub(in crate::call) struct Sessions {
    shared: Pool<Key, Terms>,
    serial: Flights<Key, (SerialPool, Terms)>,
}

/// What a session was opened on, and with.
#[derive(Clone)]
pub(super) struct Terms {
    route: Route,
    pub(super) shown: Token,
}

/// Why a stream gave no session.
pub(super) enum Failure {
    /// The provider hung up with no word, as a Go node does when it has no room just now.
    Busy(Error),
    Lasting(Error),
}

impl Sessions {
    pub(in crate::call) fn clear(&self) {
        self.shared.remove(|_| true);
        self.serial.clear();
    }
}

impl Default for Sessions {
    fn default() -> Self {
        Self { shared: Pool::new(PoolLimits::of(KEPT.get())), serial: Flights::new(KEPT) }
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
            return Box::pin(self.serial_pool(provider, target, handlers)).await.map(|_| None);
        }
        let key = (provider.id(), target.clone(), handlers.id());
        let open = || {
            self.open_session(provider, target, handlers)
                .map_err(|(Failure::Busy(error) | Failure::Lasting(error))| as_carrier_error(error))
        };
        let opened =
            self.sessions().shared.get(key, Seat::Personal, |terms| self.stands(terms), open);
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
        let pool = self.serial_pool(provider, target, handlers).await?;
        let open = || self.open_session(provider, target, handlers).map_ok(|(session, _)| session);
        let lent = once_there_is_room(provider, || pool.lend(permit.clone(), open())).await;
        // The next call then tries a stream while it chooses, and so can move to another provider.
        lent.inspect_err(|_| pool.close())
    }

    /// A new pool starts with one session, which shows that the provider has the service.
    async fn serial_pool(
        &self,
        provider: &Provider,
        target: &Target,
        handlers: &Handlers,
    ) -> Result<SerialPool, Error> {
        let start = || async {
            let open = || self.open_session(provider, target, handlers);
            let (first, terms) = once_there_is_room(provider, open).await?;
            let pool = SerialPool::new(IDLE_LIMIT);
            pool.lend((), std::future::ready(Ok::<_, Error>(first))).await?;
            Ok((pool, terms))
        };
        let key = (provider.id(), target.clone(), handlers.id());
        let is_usable = |(pool, terms): &(SerialPool, Terms)| pool.is_open() && self.stands(terms);
        Ok(self.sessions().serial.get(key, is_usable, start).await?.0)
    }

    /// Boxed, so that the usual call, which opens nothing, does not carry this future around.
    pub(super) fn open_session<'a>(
        &'a self,
        provider: &'a Provider,
        target: &'a Target,
        handlers: &'a Handlers,
    ) -> BoxFuture<'a, Result<(Session, Terms), Failure>> {
        Box::pin(async move {
            let shown = self.token();
            let opened = self.layer.providers.open_mcp(provider, &shown, &target.spelling()).await;
            let Some((stream, route)) = opened.map_err(Failure::Lasting)? else {
                let reason =
                    "it reset the stream, as a Go node does past 20 requests a second".into();
                return Err(Failure::Busy(Error::Refused { peer: provider.id(), reason }));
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
                Ok(session) => Ok((session, Terms { route, shown })),
                Err(error) if has_reacted.load(Ordering::Relaxed) => {
                    Err(Failure::Lasting(error.into()))
                }
                Err(error) => Err(Failure::Busy(error.into())),
            }
        })
    }

    fn stands(&self, terms: &Terms) -> bool {
        terms.route.is_fit() && terms.shown == self.token()
    }
}

/// Makes `attempt` again while a provider that may be a Go node has no room. No request has left yet.
pub(super) async fn once_there_is_room<T, F: Future<Output = Result<T, Failure>>>(
    provider: &Provider,
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let since = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt().await {
            Ok(opened) => return Ok(opened),
            Err(Failure::Busy(error))
                if !provider.shares_streams() && since.elapsed() < ROOM_LIMIT =>
            {
                tracing::debug!(peer = %provider.id(), %error, "waiting for room at a provider");
            }
            Err(Failure::Busy(error) | Failure::Lasting(error)) => return Err(error),
        }
        sleep(pause.mul_f64(0.5 + rand::random::<f64>())).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
