//! Answering other members. A member serves nothing until it is asked to, and no byte of a
//! request reaches a handler before it has been authorized.

mod announce;
mod catalog;
mod health;
mod http;
mod ingress;
mod mcp;
mod mcp_http;
mod offer;
mod services;
mod work;

use std::sync::Arc;

use meshling_authz::Verified;
use meshling_host::Host;

pub(crate) use self::offer::Handle;
use self::{
    announce::Announcer,
    services::{Handler, Served, Services},
};
pub use self::{
    ingress::Ingress,
    offer::{Offer, Serving},
};
use crate::{
    Tuning, directory::Directory, limits::Limiter, metrics::Metrics, routers::Routers,
    status::StatusWriter, sync::Follower, trust::Trust,
};

/// Who sent a request, as its verified credential says. Handlers find it in the request's
/// extensions: with axum, take `Extension<Caller>`.
pub type Caller = Verified;

/// The layers that serving stands on.
pub(crate) struct Below {
    pub(crate) host: Host,
    pub(crate) trust: Arc<Trust>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) routers: Arc<Routers>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) limiter: Arc<Limiter>,
    pub(crate) tuning: Arc<Tuning>,
    pub(crate) status: StatusWriter,
    pub(crate) metrics: Metrics,
}

pub(crate) struct Inbound {
    host: Host,
    trust: Arc<Trust>,
    follower: Arc<Follower>,
    routers: Arc<Routers>,
    limiter: Arc<Limiter>,
    tuning: Arc<Tuning>,
    metrics: Metrics,
    services: Arc<Services>,
    announcer: Arc<Announcer>,
}

impl Inbound {
    pub(crate) fn new(below: Below) -> Self {
        let services = Arc::<Services>::default();
        let announcer = Arc::new(Announcer::new(&below, services.clone()));
        let Below { host, trust, follower, routers, limiter, tuning, metrics, .. } = below;
        metrics.services(0);
        Self { host, trust, follower, routers, limiter, tuning, metrics, services, announcer }
    }

    /// Announces once before it returns, so that a peer on another router can already find this one.
    pub(crate) async fn start(&self) {
        self.announcer.start().await;
    }

    /// Withdraws every record, and gives the requests in progress a moment to finish.
    pub(crate) async fn wind_down(&self) {
        tokio::join!(self.announcer.withdraw_all(), self.services.wind_down());
    }

    pub(crate) fn clear(&self) {
        self.services.clear();
        self.count_services();
    }

    fn count_services(&self) {
        self.metrics.services(self.services.count());
    }
}
