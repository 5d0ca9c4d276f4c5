//! Answering other members. A member serves nothing until it is asked to, and no byte of a
//! request reaches a handler before it has been authorized.

mod catalog;
mod ingress;
mod mcp;
mod offer;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use meshling_a2a_http::Backend;
use meshling_authz::Verified;
use meshling_mcp_relay::FramedTransport;
use meshling_wire::{Service, ServiceType};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::ingress::remove_untrusted_headers;
pub use self::offer::{Offer, Serving};
use crate::Error;

/// Who sent a request, as its verified credential says. Handlers find it in the request's
/// extensions: with axum, take `Extension<Caller>`.
pub type Caller = Verified;

/// What this member serves, by name. A name has one type.
#[derive(Default)]
pub(crate) struct Services(Mutex<BTreeMap<String, Arc<Served>>>);

struct Served {
    service: Service,
    description: String,
    is_announced: bool,
    handler: Handler,
    stopped: CancellationToken,
}

type McpHandler =
    Box<dyn Fn(FramedTransport, mcp::RequestGate) -> BoxFuture<'static, ()> + Send + Sync>;

enum Handler {
    Http(Backend),
    Mcp(McpHandler),
}

impl Services {
    /// Each announced service, with its description.
    pub(crate) fn announced(&self) -> Vec<(Service, String)> {
        let served = self.0.lock();
        served
            .values()
            .filter(|served| served.is_announced)
            .map(|served| (served.service.clone(), served.description.clone()))
            .collect()
    }

    pub(crate) fn clear(&self) {
        // Dropped after the lock, since a handler may hold a handle whose drop comes back here.
        let all = std::mem::take(&mut *self.0.lock());
        all.values().for_each(|served| served.stopped.cancel());
    }

    fn get(&self, kind: ServiceType, name: &str) -> Option<Arc<Served>> {
        self.0.lock().get(name).filter(|served| served.service.kind() == kind).cloned()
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
        served.stopped.cancel();
    }
}
