//! The state that every handle and every task of one member shares. Each module adds its own
//! methods to it.

use std::{num::NonZeroUsize, sync::Arc};

use meshling_authz::Token;
use meshling_enroll::Member;
use meshling_host::{Connection, Host};
use meshling_identity::PeerId;
use tokio::sync::{Mutex, watch};

use crate::{
    Error, Status, Tuning, announce::Announcer, builder::Settings, call::Providers,
    limits::Limiter, metrics::Metrics, routers::Routers, serve::Services, sync::Puller,
    trust::Trust,
};

const CONCURRENT_DIALS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) type Flights<K, V> = meshling_carrier::Flights<K, V, Error>;

pub(crate) struct Node {
    pub(crate) member: Member,
    pub(crate) host: Host,
    pub(crate) tuning: Tuning,
    pub(crate) calls_only: bool,
    pub(crate) status: watch::Sender<Status>,
    pub(crate) trust: Trust,
    pub(crate) limiter: Limiter,
    pub(crate) metrics: Metrics,
    pub(crate) routers: Routers,
    pub(crate) dials: Flights<PeerId, Connection>,
    pub(crate) providers: Providers,
    pub(crate) services: Services,
    pub(crate) announcer: Announcer,
    pub(crate) puller: Puller,
    closing: Mutex<()>,
}

impl Node {
    pub(crate) fn new(member: Member, settings: Settings) -> Result<Arc<Self>, Error> {
        let (tuning, metrics) = (settings.tuning, Metrics::new(member.peer_id()));
        Ok(Arc::new(Self {
            host: Host::new(member.identity(), tuning.transport.clone())?,
            calls_only: settings.calls_only,
            status: watch::Sender::new(Status::new(member.credential().expires_at())),
            trust: Trust::new(member.clone(), settings.egress_floor, metrics.clone()),
            metrics,
            limiter: Limiter::new(tuning.limits.clone()),
            routers: Routers::new(settings.routers, tuning.redial_waits.clone()),
            dials: Flights::new(CONCURRENT_DIALS),
            providers: Providers::default(),
            services: Services::default(),
            announcer: Announcer::default(),
            puller: Puller::default(),
            closing: Mutex::default(),
            tuning,
            member,
        }))
    }

    /// Returns once this member knows the bans and the policy, and holds a router.
    pub(crate) async fn start(self: &Arc<Self>, listen: &[String]) -> Result<(), Error> {
        let node = self.clone();
        self.host.gate(move |peer| node.trust.check_ban(peer).is_ok());
        self.start_gauging();
        self.serve_handshakes();
        self.serve_events();
        self.serve_go_aways();
        if !self.calls_only {
            self.host.accept_circuits();
        }

        let unreachable = self.first_pull().await;
        for text in listen {
            let address = text
                .parse()
                .map_err(|_| Error::Invalid(format!("{text:?} is not a multiaddr to listen on")))?;
            self.host.listen(&address).await?;
        }
        // A ban, or a control plane that is away too, is the likelier cause, and the one to fix.
        let own_id = self.member.peer_id();
        let ban = self.trust.check_ban(own_id).err().map(|_| Error::Banned(own_id));
        self.join_routers().await.map_err(|error| ban.or(unreachable).unwrap_or(error))?;
        self.start_announcing().await;
        self.start_following();
        Ok(())
    }

    /// In a task of its own, since the caller may be a handler that closing will cancel.
    pub(crate) async fn close(self: &Arc<Self>) {
        tokio::spawn(self.clone().leave()).await.ok();
    }

    async fn leave(self: Arc<Self>) {
        // A second caller must not cut the first one's withdrawals short.
        let _turn = self.closing.lock().await;
        self.routers.stop_planning();
        tokio::join!(self.withdraw_all(), self.services.wind_down());
        self.host.close().await;
        self.abort();
        self.member.close().await;
    }

    pub(crate) fn abort(&self) {
        self.host.abort();
        self.services.clear();
        self.providers.clear();
        self.status.send_modify(|status| {
            status.routers.clear();
            status.announced.clear();
            status.is_closed = true;
        });
        self.set_gauges();
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if self.host.is_stopped() { Err(Error::Closed) } else { Ok(()) }
    }

    pub(crate) fn own_token(&self) -> Token {
        self.member.credential().token().clone()
    }
}
