//! Building a member's layers, starting their tasks, and closing them in order. Each layer holds
//! only those below it, as the architecture page draws them.

use std::sync::Arc;

use meshling_enroll::Member;
use meshling_host::Host;
use meshling_runtime::{spawn, time::sleep};
use meshling_wire::Labels;
use tokio::sync::Mutex;

use crate::{
    Error, SyncReport, Tuning,
    call::Calling,
    directory::Directory,
    handshake::Handshakes,
    limits::Limiter,
    metrics::Metrics,
    providers::{Dialer, Providers},
    routers::{Routers, Selection},
    serve::{Below, Inbound},
    status::{self, StatusReader, StatusWriter},
    sync::{Follower, Readmit},
    trust::Trust,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) egress_floor: Labels,
    pub(crate) routers: Selection,
    pub(crate) tuning: Tuning,
}

pub(crate) struct Layers {
    pub(crate) status: StatusReader,
    pub(crate) calling: Arc<Calling>,
    pub(crate) serving: Arc<Inbound>,
    pub(crate) providers: Arc<Providers>,
    routers: Arc<Routers>,
    follower: Arc<Follower>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) host: Host,
    tuning: Arc<Tuning>,
    writer: StatusWriter,
    metrics: Metrics,
    closing: Mutex<()>,
}

impl Layers {
    pub(crate) fn new(member: Member, settings: Settings) -> Result<Self, Error> {
        let tuning = Arc::new(settings.tuning);
        let metrics = Metrics::new(member.peer_id());
        let limiter = Arc::new(Limiter::new(tuning.limits.clone()));
        let (writer, status) = status::channel(member.credential().expires_at());
        let host = Host::new(member.identity(), tuning.host_options())?;

        let trust = Arc::new(Trust::new(member, settings.egress_floor, metrics.clone()));
        let handshakes = Arc::new(Handshakes::new(host.clone(), trust.clone()));
        handshakes.serve(limiter.clone(), metrics.clone());
        let follower = Arc::new(Follower::new(
            host.clone(),
            trust.clone(),
            tuning.clone(),
            writer.clone(),
            metrics.clone(),
        ));

        let routers = Arc::new(Routers::new(
            host.clone(),
            trust.clone(),
            handshakes.clone(),
            follower.clone(),
            writer.clone(),
            settings.routers,
            &tuning,
        ));
        let directory = Arc::new(Directory::new(host.clone(), trust.clone(), routers.clone()));

        let dialer = Dialer::new(host.clone(), trust.clone(), routers.clone(), directory.clone());
        let providers = Arc::new(Providers::new(host.clone(), trust.clone(), handshakes, dialer));

        let calling = Arc::new(Calling::new(
            trust.clone(),
            directory.clone(),
            providers.clone(),
            tuning.clone(),
            metrics.clone(),
        ));
        let serving = Arc::new(Inbound::new(Below {
            host: host.clone(),
            trust: trust.clone(),
            follower: follower.clone(),
            routers: routers.clone(),
            directory,
            limiter,
            tuning: tuning.clone(),
            status: writer.clone(),
            metrics: metrics.clone(),
        }));
        let closing = Mutex::default();
        Ok(Self {
            status,
            calling,
            serving,
            providers,
            routers,
            follower,
            trust,
            host,
            tuning,
            writer,
            metrics,
            closing,
        })
    }

    /// Returns once this member knows the bans and the policy, and holds a router.
    pub(crate) async fn start(self: &Arc<Self>, listen: &[String]) -> Result<(), Error> {
        let trust = self.trust.clone();
        self.host.gate(move |peer| trust.check_ban(peer).is_ok());
        self.keep_gauges_true();
        if !self.routers.calls_only() {
            self.host.accept_circuits();
        }

        let unreachable = self.follower.first_pull(&*self.routers).await;
        for text in listen {
            let address = text
                .parse()
                .map_err(|_| Error::Invalid(format!("{text:?} is not a multiaddr to listen on")))?;
            self.host.listen(&address).await?;
        }
        // A ban, or a control plane that is away too, is the likelier cause, and the one to fix.
        let own_id = self.host.peer_id();
        let ban = self.trust.check_ban(own_id).err().map(|_| Error::Banned(own_id));
        self.routers.join().await.map_err(|error| ban.or(unreachable).unwrap_or(error))?;
        self.serving.start().await;
        self.keep_following();
        Ok(())
    }

    pub(crate) async fn pull(&self) -> SyncReport {
        let report = self.follower.pull(&*self.routers).await;
        self.routers.adopt_catalog();
        report
    }

    /// In a task of its own, since the caller may be a handler that closing will cancel.
    pub(crate) async fn close(self: &Arc<Self>) {
        spawn(self.clone().leave()).await.ok();
    }

    pub(crate) fn abort(&self) {
        self.host.abort();
        self.serving.clear();
        self.calling.clear();
        self.writer.update(|status| {
            status.routers.clear();
            status.announced.clear();
            status.is_closed = true;
        });
        self.set_gauges();
    }

    async fn leave(self: Arc<Self>) {
        // A second caller must not cut the first one's withdrawals short.
        let _turn = self.closing.lock().await;
        self.routers.stop_planning();
        self.serving.wind_down().await;
        self.host.close().await;
        self.abort();
        self.trust.member().close().await;
    }

    fn keep_following(self: &Arc<Self>) {
        let layers = self.clone();
        self.host.spawn(async move { layers.follower.keep_pulling(&*layers.routers).await });
        let layers = self.clone();
        self.host
            .spawn(async move { layers.follower.keep_credential_fresh(&*layers.routers).await });
        // For a router that did not take the credential when it was new.
        let layers = self.clone();
        self.host.spawn(async move {
            loop {
                sleep(layers.tuning.upkeep_period()).await;
                layers.routers.readmit().await;
            }
        });
    }

    fn keep_gauges_true(self: &Arc<Self>) {
        self.metrics.lapses(0);
        let layers = self.clone();
        self.host.on_connection(move |connection| {
            let counting = layers.clone();
            layers.host.spawn(async move {
                counting.set_gauges();
                connection.closed().await;
                counting.set_gauges();
            });
        });
        let layers = self.clone();
        let mut status = self.status.watch();
        self.host.spawn(async move {
            while status.changed().await.is_ok() {
                layers.set_gauges();
            }
        });
    }

    fn set_gauges(&self) {
        let status = self.status.current();
        self.metrics.standing(&status, if status.is_closed { 0 } else { self.host.peer_count() });
    }
}
