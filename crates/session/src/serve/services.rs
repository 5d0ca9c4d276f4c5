//! What this member serves.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::future::{BoxFuture, join_all};
use http::HeaderMap;
use meshling_a2a_http::Backend;
use meshling_mcp_relay::FramedTransport;
use meshling_wire::{Service, ServiceType, pb};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Ingress, health, mcp, mcp_http, work};
use crate::Error;

/// What this member serves, by name. A name has one type.
#[derive(Default)]
pub(super) struct Services(Mutex<BTreeMap<String, Arc<Served>>>);

pub(super) struct Served {
    pub(super) service: Service,
    pub(super) description: String,
    pub(super) is_announced: bool,
    pub(super) ingress: Option<Ingress>,
    /// Whether a router has taken the record that opens it to the outside.
    pub(super) is_public: AtomicBool,
    pub(super) handler: Handler,
    pub(super) probe: Option<health::Probe>,
    pub(super) is_up: AtomicBool,
    pub(super) http_callers: mcp_http::HttpCallers,
    pub(super) workload: work::Workload,
    /// It is no longer announced, and waits for its agent's tasks.
    is_draining: AtomicBool,
    /// It takes no more requests.
    pub(super) stopping: CancellationToken,
    pub(super) stopped: CancellationToken,
}

/// It is given the headers that describe the caller.
pub(super) type McpHandler = Box<
    dyn Fn(FramedTransport, mcp::SessionGate, HeaderMap) -> BoxFuture<'static, ()> + Send + Sync,
>;

pub(super) enum Handler {
    Http(Backend),
    Mcp(McpHandler),
}

impl Served {
    pub(super) fn new(service: Service, handler: Handler, probe: Option<health::Probe>) -> Self {
        Self {
            service,
            description: String::new(),
            is_announced: false,
            ingress: None,
            is_public: AtomicBool::new(false),
            handler,
            probe,
            is_up: AtomicBool::new(true),
            http_callers: mcp_http::HttpCallers::default(),
            workload: work::Workload::default(),
            is_draining: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    /// Takes it off the list at once. The future waits for the tasks that its agent is running,
    /// which callers can still ask about.
    pub(super) fn drain(&self) -> impl Future<Output = ()> {
        self.is_draining.store(true, Ordering::Relaxed);
        async {
            if let Handler::Http(backend) = &self.handler {
                backend.drain().await;
            }
        }
    }

    pub(super) fn info(&self) -> pb::ServiceInfo {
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
    pub(super) fn announced(&self) -> Vec<Arc<Served>> {
        let is_listed = |served: &&Arc<Served>| {
            served.is_announced
                && served.is_up.load(Ordering::Relaxed)
                && !served.is_draining.load(Ordering::Relaxed)
                && !served.stopping.is_cancelled()
        };
        self.0.lock().values().filter(is_listed).cloned().collect()
    }

    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Waits for agents' tasks. Then takes no more requests, and gives those in progress a moment.
    pub(super) async fn wind_down(&self) {
        let all: Vec<_> = self.0.lock().values().cloned().collect();
        join_all(all.iter().map(async |served| {
            served.drain().await;
            served.wind_down().await;
        }))
        .await;
    }

    pub(super) fn clear(&self) {
        // Dropped after the lock, since a handler may hold a handle whose drop comes back here.
        let all = std::mem::take(&mut *self.0.lock());
        all.values().for_each(|served| served.stopped.cancel());
    }

    pub(super) fn get(&self, kind: ServiceType, name: &str) -> Option<Arc<Served>> {
        let fits = |served: &&Arc<Served>| {
            served.service.kind() == kind && !served.stopping.is_cancelled()
        };
        self.0.lock().get(name).filter(fits).cloned()
    }

    pub(super) fn add(&self, new: Arc<Served>) -> Result<(), Error> {
        let mut all = self.0.lock();
        if let Some(taken) = all.get(new.service.name()) {
            return Err(Error::AlreadyServed(taken.service.clone()));
        }
        all.insert(new.service.name().into(), new);
        Ok(())
    }

    pub(super) fn remove(&self, served: &Arc<Served>) {
        self.0.lock().retain(|_, other| !Arc::ptr_eq(other, served));
        served.stopping.cancel();
    }
}
