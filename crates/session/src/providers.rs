//! The only way to another member. A stream to a provider can be opened only with a [`Provider`], and
//! only this module makes one, so nothing that grants access leaves before its receiver is verified.

mod dial;
mod pacing;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use meshling_a2a_http::http1::IdleStreams;
use meshling_authz::{Token, Verified};
use meshling_host::{Connection, Host, Stream};
use meshling_identity::PeerId;
use meshling_runtime::time::Instant;
use meshling_wire::{
    Labels, Service,
    names::{HTTP_PROTOCOL, MCP_PROTOCOL},
};
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::dial::Dialer;
use self::pacing::{Pacing, Software};
use crate::{
    Error, Peer,
    error::Flights,
    handshake::{HANDSHAKE_TIMEOUT, Handshakes, Reply, introduce},
    trust::{Trust, Verdict},
};

const KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// After this, HTTP asks for the provider's credential again. An MCP stream shows it each time.
const CREDENTIAL_LIFETIME: Duration = Duration::from_mins(5);

pub(crate) struct Providers {
    host: Host,
    trust: Arc<Trust>,
    handshakes: Arc<Handshakes>,
    dialer: Dialer,
    introductions: Flights<PeerId, Introduction>,
    verified: Flights<(PeerId, Wanted), Provider>,
    pacing: Pacing,
}

/// What a peer must be good for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Wanted {
    /// `None` is its catalog.
    pub(crate) service: Option<Service>,
    pub(crate) labels: Vec<Labels>,
}

/// What a peer has said of itself on one connection. None of it has been checked.
#[derive(Clone)]
struct Introduction {
    connection: Connection,
    credential: Token,
    software: Software,
    idle_streams: IdleStreams,
    at: Instant,
}

/// A peer whose credential is in force, grants it the service, and has every label that is required.
#[derive(Clone)]
pub(crate) struct Provider(Arc<Proof>);

struct Proof {
    peer: Peer,
    wanted: Wanted,
    introduction: Introduction,
    verdict: Verdict,
}

impl Provider {
    pub(crate) fn id(&self) -> PeerId {
        self.0.peer.id
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.0.peer
    }

    pub(crate) fn credential(&self) -> Token {
        self.0.introduction.credential.clone()
    }

    pub(crate) fn labels(&self) -> &Labels {
        self.0.verdict.labels()
    }

    /// Whether it is known to take many calls at once on one MCP stream.
    pub(crate) fn shares_streams(&self) -> bool {
        self.0.introduction.software == Software::Meshling
    }

    /// The HTTP streams that are open to it, if it is known to take one request after another.
    pub(crate) fn idle_streams(&self) -> Option<&IdleStreams> {
        self.shares_streams().then_some(&self.0.introduction.idle_streams)
    }

    fn route(&self) -> Route {
        Route(self.0.introduction.connection.clone())
    }
}

/// The connection that a provider was reached on. Nothing can be sent through this.
#[derive(Clone)]
pub(crate) struct Route(Connection);

impl Route {
    /// Whether new calls should take it.
    pub(crate) fn is_fit(&self) -> bool {
        self.0.is_fit()
    }
}

impl Providers {
    pub(crate) fn new(
        host: Host,
        trust: Arc<Trust>,
        handshakes: Arc<Handshakes>,
        dialer: Dialer,
    ) -> Self {
        let (introductions, verified) = (Flights::new(KEPT), Flights::new(KEPT));
        Self { host, trust, handshakes, dialer, introductions, verified, pacing: Pacing::default() }
    }

    /// Exchanges credentials with `peer`, and returns what its own attests.
    pub(crate) async fn authenticate(&self, peer: &Peer) -> Result<Verified, Error> {
        self.handshakes.authenticate(&self.dialer.connect(peer).await?).await
    }

    pub(crate) fn is_at_hand(&self, peer: PeerId) -> bool {
        self.host.connection(peer).is_some()
    }

    /// Reaches `peer` and checks its credential, unless that was done lately and nothing has changed.
    pub(crate) async fn verify(&self, peer: &Peer, wanted: &Wanted) -> Result<Provider, Error> {
        self.verify_within(CREDENTIAL_LIFETIME, peer, wanted).await
    }

    /// Verifies a provider of MCP. Its credential is not asked for again while it is good, so an open
    /// stream's calls never wait for a handshake.
    pub(crate) async fn verify_for_mcp(
        &self,
        peer: &Peer,
        wanted: &Wanted,
    ) -> Result<Provider, Error> {
        self.verify_within(Duration::MAX, peer, wanted).await
    }

    /// Those of `services` that `provider` is granted publishing.
    pub(crate) async fn granted(
        &self,
        provider: &Provider,
        services: Vec<Service>,
    ) -> Result<Vec<Service>, Error> {
        let count = services.len();
        let granted = self.trust.publishable(&provider.0.verdict, services.clone()).await;
        if granted.len() == count {
            return Ok(granted);
        }
        // The peer may have a better credential by now than the one that was kept.
        let Proof { peer, wanted, introduction, .. } = &*provider.0;
        let credential = self.handshakes.exchange(&introduction.connection).await?;
        if credential == introduction.credential {
            return Ok(granted);
        }
        Ok(self.trust.publishable(&self.check(credential, peer.id, wanted).await?, services).await)
    }

    /// `provider` as it stands now, for a call that has waited since it was verified.
    pub(crate) async fn renew(&self, provider: &Provider) -> Result<Provider, Error> {
        self.verify_for_mcp(&provider.0.peer, &provider.0.wanted).await
    }

    /// Opens a stream for one HTTP request.
    pub(crate) async fn open_http(&self, provider: &Provider) -> Result<Stream, Error> {
        let open = |provider: Provider| async move {
            Ok(provider.0.introduction.connection.open(HTTP_PROTOCOL).await?)
        };
        self.paced(provider, open).await.map(Stream::detecting_resets)
    }

    /// Opens an MCP stream to `target` by showing `token`. `None` means that the provider hung up
    /// with no word, as a Go node does past its rate limit.
    pub(crate) async fn open_mcp(
        &self,
        provider: &Provider,
        token: &Token,
        target: &str,
    ) -> Result<Option<(Stream, Route)>, Error> {
        let open = |provider: Provider| async move {
            let Proof { peer, wanted, introduction, .. } = &*provider.0;
            match introduce(&introduction.connection, MCP_PROTOCOL, token, target).await? {
                Reply::Welcome(credential, stream) => {
                    if credential != introduction.credential {
                        self.check(credential, peer.id, wanted).await?;
                    }
                    Ok(Some((stream.detecting_resets(), provider.route())))
                }
                Reply::Refusal(reason) => Err(Error::Refused { peer: peer.id, reason }),
                Reply::HungUp => Ok(None),
            }
        };
        self.paced(provider, open).await
    }

    /// Waits until a provider that does not share streams can take another call to its service.
    pub(crate) async fn call_permit(
        &self,
        provider: &Provider,
    ) -> Result<OwnedSemaphorePermit, Error> {
        self.pacing.call_permit(provider.id(), provider.0.wanted.service.clone()).await
    }

    /// Runs `open` once the provider's rate limit allows. If the verdict has lapsed by then, or the
    /// connection turns out to have closed, the provider is verified again first.
    async fn paced<T, F: Future<Output = Result<T, Error>>>(
        &self,
        provider: &Provider,
        open: impl Fn(Provider) -> F,
    ) -> Result<T, Error> {
        let Proof { peer, introduction, verdict, .. } = &*provider.0;
        let mut is_current = true;
        if introduction.software == Software::MayBeGo {
            self.pacing.wait_for_request(peer.id).await;
            is_current = introduction.connection.is_fit() && self.trust.still_holds(verdict);
        }
        if is_current {
            match open(provider.clone()).await {
                Err(Error::Connect(meshling_host::Error::Closed)) => {}
                opened => return opened,
            }
        }
        Box::pin(async { open(self.renew(provider).await?).await }).await
    }

    async fn verify_within(
        &self,
        max_age: Duration,
        peer: &Peer,
        wanted: &Wanted,
    ) -> Result<Provider, Error> {
        let is_usable = |provider: &Provider| {
            self.is_current(&provider.0.introduction, max_age)
                && self.trust.still_holds(&provider.0.verdict)
        };
        let verify = || {
            self.dialer.on_connection(peer, move |connection| {
                self.verify_on(connection, max_age, peer, wanted)
            })
        };
        self.verified.get((peer.id, wanted.clone()), is_usable, verify).await
    }

    async fn verify_on(
        &self,
        connection: Connection,
        max_age: Duration,
        peer: &Peer,
        wanted: &Wanted,
    ) -> Result<Provider, Error> {
        let since = Instant::now();
        let mut introduction =
            self.introduction(&connection, |kept| kept.at.elapsed() < max_age).await?;
        let mut verdict = self.check(introduction.credential.clone(), peer.id, wanted).await;
        // The peer may have a better credential by now than the one that was kept.
        if verdict.is_err() && introduction.at < since {
            introduction = self.introduction(&connection, |kept| kept.at >= since).await?;
            verdict = self.check(introduction.credential.clone(), peer.id, wanted).await;
        }
        let proof =
            Proof { peer: peer.clone(), wanted: wanted.clone(), introduction, verdict: verdict? };
        Ok(Provider(Arc::new(proof)))
    }

    async fn introduction(
        &self,
        connection: &Connection,
        is_recent: impl Fn(&Introduction) -> bool,
    ) -> Result<Introduction, Error> {
        let is_usable = |kept: &Introduction| kept.connection == *connection && is_recent(kept);
        let ask = || async {
            let software = async { Ok(connection.agent_version(HANDSHAKE_TIMEOUT).await) };
            let (credential, software) =
                tokio::try_join!(self.handshakes.exchange(connection), software)?;
            let software = Software::named(software.as_deref());
            Ok(Introduction {
                connection: connection.clone(),
                credential,
                software,
                idle_streams: IdleStreams::default(),
                at: Instant::now(),
            })
        };
        self.introductions.get(connection.peer(), is_usable, ask).await
    }

    async fn check(
        &self,
        credential: Token,
        peer: PeerId,
        wanted: &Wanted,
    ) -> Result<Verdict, Error> {
        let checked =
            self.trust.check_provider(credential, peer, wanted.service.clone(), &wanted.labels);
        checked.await.map_err(|denial| Error::untrusted(peer, denial))
    }

    /// Whether it was made lately, on what is still the best connection to its peer.
    fn is_current(&self, introduction: &Introduction, max_age: Duration) -> bool {
        let best = self.host.connection(introduction.connection.peer());
        best.as_ref() == Some(&introduction.connection) && introduction.at.elapsed() < max_age
    }
}
