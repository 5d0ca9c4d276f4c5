//! Answering other members. A member serves nothing until it is asked to, and no byte of a
//! request reaches a handler before it has been authorized.

mod catalog;
mod health;
mod http;
mod ingress;
mod mcp;
mod offer;
mod work;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ::http::HeaderMap;
use futures::future::{BoxFuture, join_all};
use meshling_a2a_http::Backend;
use meshling_authz::Verified;
use meshling_mcp_relay::FramedTransport;
use meshling_wire::{Service, ServiceType, pb};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::http::{BACKEND_UNREACHED, PROXY_STATUS, remove_untrusted_headers};
pub use self::{
    ingress::Ingress,
    offer::{Offer, Serving},
};
use crate::Error;

/// Who sent a request, as its verified credential says. Handlers find it in the request's
/// extensions: with axum, take `Extension<Caller>`.
pub type Caller = Verified;

/// What this member serves, by name. A name has one type.
#[derive(Default)]
pub(crate) struct Services(Mutex<BTreeMap<String, Arc<Served>>>);

pub(crate) struct Served {
    pub(crate) service: Service,
    description: String,
    is_announced: bool,
    ingress: Option<Ingress>,
    /// Whether a router has taken the record that opens it to the outside.
    pub(crate) is_public: AtomicBool,
    handler: Handler,
    probe: Option<health::Probe>,
    is_up: AtomicBool,
    workload: work::Workload,
    /// It takes no more requests.
    stopping: CancellationToken,
    stopped: CancellationToken,
}

/// It is given the headers that describe the caller.
type McpHandler = Box<
    dyn Fn(FramedTransport, mcp::RequestGate, HeaderMap) -> BoxFuture<'static, ()> + Send + Sync,
>;

enum Handler {
    Http(Backend),
    Mcp(McpHandler),
}

impl Served {
    fn new(service: Service, handler: Handler, probe: Option<health::Probe>) -> Self {
        Self {
            service,
            description: String::new(),
            is_announced: false,
            ingress: None,
            is_public: AtomicBool::new(false),
            handler,
            probe,
            is_up: AtomicBool::new(true),
            workload: work::Workload::default(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    pub(crate) fn info(&self) -> pb::ServiceInfo {
        pb::ServiceInfo {
            r#type: self.service.kind() as i32,
            name: self.service.name().into(),
            description: self.description.clone(),
            ingress: self.ingress.as_ref().map(Ingress::to_message),
        }
    }
}

impl Services {
    /// Those that others should find now.
    pub(crate) fn announced(&self) -> Vec<Arc<Served>> {
        let is_listed = |served: &&Arc<Served>| {
            served.is_announced
                && served.is_up.load(Ordering::Relaxed)
                && !served.stopping.is_cancelled()
        };
        self.0.lock().values().filter(is_listed).cloned().collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Takes no more requests, and gives those in progress a moment to finish.
    pub(crate) async fn wind_down(&self) {
        let all: Vec<_> = self.0.lock().values().cloned().collect();
        join_all(all.iter().map(|served| served.wind_down())).await;
    }

    pub(crate) fn clear(&self) {
        // Dropped after the lock, since a handler may hold a handle whose drop comes back here.
        let all = std::mem::take(&mut *self.0.lock());
        all.values().for_each(|served| served.stopped.cancel());
    }

    fn get(&self, kind: ServiceType, name: &str) -> Option<Arc<Served>> {
        let fits = |served: &&Arc<Served>| {
            served.service.kind() == kind && !served.stopping.is_cancelled()
        };
        self.0.lock().get(name).filter(fits).cloned()
    }

    fn add(&self, new: Arc<Served>) -> Result<(), Error> {
        let mut all = self.0.lock();
        if let Some(taken) = all.get(new.service.name()) {
            return Err(Error::AlreadyServed(taken.service.clone()));
        }
        all.insert(new.service.name().into(), new);
        Ok(())
    }

    fn remove(&self, served: &Arc<Served>) {
        self.0.lock().retain(|_, other| !Arc::ptr_eq(other, served));
        served.stopping.cancel();
    }
}
