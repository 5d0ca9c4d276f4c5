//! A router: it admits members, relays between them, keeps their records and brings them events.

mod directory;
mod gossip;
mod ingress;

use std::{collections::HashMap, convert::Infallible, net::Ipv4Addr, sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use meshling_a2a_http::Listening;
use meshling_authz::{Token, Verified};
use meshling_host::{Connection, Host, Multiaddr, Options, Stream, floodsub, relay};
use meshling_identity::{Identity, PeerId};
use meshling_wire::{
    Labels, frame,
    libp2p::Envelope,
    names::{AUTH_PROTOCOL, DIRECTORY_PROTOCOL, GO_AWAY_PROTOCOL, ROUTER_ROLE},
    pb::{self, router_go_away::Reason},
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::{broadcast, watch},
    time::{sleep, timeout},
};

use self::directory::Directory;
use super::{
    Error, Transport,
    authority::{Authority, Subject},
    strict::{CIRCUIT_LIMIT, RateLimit},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection, or an early stream, may wait for its handshake.
const ADMISSION_PATIENCE: Duration = Duration::from_mins(1);
const DRAIN_GRACE: Duration = Duration::from_secs(5);
const DRAIN_RETRY_AFTER: Duration = Duration::from_secs(30);
const EVENT_BACKLOG: usize = 256;

/// What a router keeps across restarts.
#[derive(Clone)]
pub(super) struct Blueprint {
    pub(super) identity: Identity,
    pub(super) transport: Transport,
    pub(super) labels: Labels,
    pub(super) authority: Arc<Authority>,
    /// One for all routers, in place of the DHT that real ones share records over.
    pub(super) directory: Arc<Directory>,
}

pub(super) struct Router {
    blueprint: Blueprint,
    host: Host,
    address: Multiaddr,
    relay: Arc<relay::Server>,
    admitted: Arc<Admitted>,
    token: Mutex<Token>,
    events: broadcast::Sender<Envelope>,
    handshakes: Mutex<HashMap<PeerId, RateLimit>>,
    ingress_url: String,
    streams: ingress::Streams,
}

struct Admitted {
    members: watch::Sender<HashMap<PeerId, (Verified, Token)>>,
    authority: Arc<Authority>,
}

impl Admitted {
    fn get(&self, peer: PeerId) -> Option<Verified> {
        self.shown(peer).map(|(member, _)| member)
    }

    fn shown(&self, peer: PeerId) -> Option<(Verified, Token)> {
        let member = self.members.borrow().get(&peer).cloned();
        member.filter(|(member, _)| self.authority.check_standing(member).is_ok())
    }

    async fn wait_for(&self, peer: PeerId) -> Option<Verified> {
        timeout(
            ADMISSION_PATIENCE,
            self.members.subscribe().wait_for(|members| members.contains_key(&peer)),
        )
        .await
        .ok()?
        .ok()?;
        self.get(peer)
    }

    fn forget(&self, peer: PeerId) {
        self.members.send_modify(|members| drop(members.remove(&peer)));
    }
}

impl Router {
    pub(super) async fn start(blueprint: Blueprint) -> Result<Arc<Self>, Error> {
        let (host, authority) =
            (Host::new(&blueprint.identity, Options::default())?, blueprint.authority.clone());
        let admitted =
            Arc::new(Admitted { members: watch::Sender::default(), authority: authority.clone() });
        let (admission, clock) = (admitted.clone(), authority.clock());
        let relay = relay::Server::start(
            &host,
            move |peer| admission.get(peer).is_some(),
            move || clock.now(),
        );
        let suffix = if blueprint.transport == Transport::WebSocket { "/ws" } else { "" };
        let address = host.listen(&loopback(suffix)).await?;
        let mut addresses = vec![address.to_string()];
        if authority.is_strict {
            relay.limit_circuits(CIRCUIT_LIMIT);
            addresses.insert(0, dead_address(&host)?);
            let other = if blueprint.transport == Transport::WebSocket { "" } else { "/ws" };
            addresses.push(host.listen(&loopback(other)).await?.to_string());
        }
        let (token, events) =
            (Mutex::new(blueprint.mint()?), broadcast::Sender::new(EVENT_BACKLOG));

        let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (ingress_url, streams) =
            (format!("http://{}{}", door.local_addr()?, ingress::PREFIX), Default::default());

        let router = Arc::new(Self {
            blueprint,
            host,
            address,
            relay,
            admitted,
            token,
            events,
            handshakes: Mutex::default(),
            ingress_url,
            streams,
        });
        let this = router.clone();
        let door = Listening::with(
            door,
            tower::service_fn(move |request| {
                this.clone().answer_outsider(request).map(Ok::<_, Infallible>)
            }),
        )?;
        router.host.spawn(async move { door.closed().await });
        router.host.gate(move |peer| !authority.is_banned(peer));
        router.handle(AUTH_PROTOCOL, Self::answer_handshake);
        router.handle(DIRECTORY_PROTOCOL, Self::answer_directory);
        router.handle(floodsub::PROTOCOL, Self::serve_subscriber);
        let this = router.clone();
        router
            .host
            .on_connection(move |connection| this.host.spawn(this.clone().watch_over(connection)));

        let info = pb::RouterInfo {
            peer_id: router.peer_id().to_string(),
            addresses,
            labels: router
                .blueprint
                .labels
                .iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            ingress_url: router.ingress_url.clone(),
            ..Default::default()
        };
        router.blueprint.authority.lease(router.peer_id(), Some(info), None);
        Ok(router)
    }

    pub(super) fn peer_id(&self) -> PeerId {
        self.host.peer_id()
    }

    pub(super) fn broadcast(&self, envelope: &Envelope) {
        self.events.send(envelope.clone()).ok();
    }

    pub(super) fn evict(&self, peer: PeerId) {
        self.admitted.forget(peer);
        self.blueprint.directory.forget(peer);
        self.host.disconnect(peer);
    }

    /// Returns once every member has been told.
    pub(super) async fn drain(self: &Arc<Self>) {
        self.blueprint.authority.lease(self.peer_id(), None, None);
        let notice = &pb::RouterGoAway {
            reason: Reason::Draining.into(),
            retry_after: DRAIN_RETRY_AFTER.try_into().ok(),
        };
        let members: Vec<_> = self.admitted.members.borrow().keys().copied().collect();
        let notices = members.into_iter().map(async |member| {
            let mut stream = self.host.connection(member)?.open(GO_AWAY_PROTOCOL).await.ok()?;
            frame::write(&mut stream, notice).await.ok()?;
            stream.finish().await;
            self.admitted.forget(member);
            Some(())
        });
        join_all(notices).await;
        let this = self.clone();
        self.host.spawn(async move {
            sleep(DRAIN_GRACE).await;
            this.abort();
        });
    }

    pub(super) async fn stop(&self) {
        self.host.close().await;
    }

    pub(super) fn abort(&self) {
        self.host.abort();
    }

    pub(super) async fn restart(&self) -> Result<Arc<Self>, Error> {
        self.stop().await;
        Self::start(self.blueprint.clone()).await
    }

    fn handle<F>(
        self: &Arc<Self>,
        protocol: &'static str,
        handler: fn(Arc<Self>, Connection, Stream) -> F,
    ) where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let this = self.clone();
        self.host.handle(protocol, move |connection, stream| {
            handler(this.clone(), connection, stream).map(drop)
        });
    }

    /// A refusal is a reset, with no frame.
    async fn answer_handshake(
        self: Arc<Self>,
        connection: Connection,
        mut stream: Stream,
    ) -> Option<()> {
        let peer = connection.peer();
        if self.blueprint.authority.is_strict {
            let mut limits = self.handshakes.lock();
            limits.entry(peer).or_insert_with(RateLimit::of_handshakes).allows().then_some(())?;
        }
        let hello: pb::AuthFrame =
            timeout(HANDSHAKE_TIMEOUT, frame::read(&mut stream)).await.ok()?.ok()?;
        let token = hello.biscuit.into();
        let verified = self.blueprint.authority.verify(&token, peer);
        let member = verified
            .inspect_err(|denial| tracing::warn!(%peer, %denial, "the router refused a handshake"))
            .ok()?;
        self.admitted.members.send_modify(|members| drop(members.insert(peer, (member, token))));
        let answer = pb::AuthResponse {
            success: true,
            error: String::new(),
            biscuit: self.own_token()?.as_bytes().into(),
        };
        frame::write(&mut stream, &answer).await.ok()?;
        stream.finish().await;
        Some(())
    }

    /// It stays under an old key for as long as that is in grace, as a real router's may.
    fn own_token(&self) -> Option<Token> {
        let mut token = self.token.lock();
        if self.blueprint.authority.verify(&token, self.peer_id()).is_err() {
            *token = self.blueprint.mint().ok()?;
        }
        Some(token.clone())
    }

    /// Closes a connection that never shakes hands, and ends an admission with its last connection.
    async fn watch_over(self: Arc<Self>, connection: Connection) {
        let peer = connection.peer();
        tokio::select! {
            None = self.admitted.wait_for(peer) => connection.close(),
            () = connection.closed() => {}
        }
        if self.host.connection(peer).is_none() {
            self.admitted.forget(peer);
            self.handshakes.lock().remove(&peer);
        }
    }
}

fn loopback(suffix: &str) -> Multiaddr {
    format!("/ip4/127.0.0.1/tcp/0{suffix}").parse().expect("each suffix is a protocol's name")
}

/// An address that refuses connections. Its port stays taken for as long as `host` runs.
fn dead_address(host: &Host) -> Result<String, Error> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address =
        format!("/ip4/127.0.0.1/tcp/{}/p2p/{}", socket.local_addr()?.port(), host.peer_id());
    host.spawn(async move {
        let _taken = socket;
        std::future::pending().await
    });
    Ok(address)
}

impl Blueprint {
    fn mint(&self) -> Result<Token, Error> {
        self.authority.mint(&Subject::new(
            self.identity.peer_id(),
            ROUTER_ROLE,
            self.labels.clone(),
        ))
    }
}
