use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use meshling_identity::PeerId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Error, Service};

/// How a member stands on the mesh.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The routers that it holds.
    pub routers: Vec<RouterStatus>,
    /// Why each router that it tried, and does not hold, last failed.
    pub router_failures: Vec<(PeerId, Error)>,
    /// How many times routers have sent it away, by their reason.
    pub go_aways: BTreeMap<&'static str, u64>,
    /// The peers that the control plane has banned.
    pub banned: Vec<PeerId>,
    /// How many times it has taken on a new policy.
    pub policy_changes: u64,
    /// When its credential ends, unless it is refreshed first.
    pub credential_expires_at: SystemTime,
    /// Whether it has ended and could not be renewed. Until it is, nobody accepts this member.
    pub credential_lapsed: bool,
    /// The services that others can find by name, as of the last announcement.
    pub announced: Vec<Service>,
    /// What went wrong in the last refresh or pull, which will be tried again.
    pub control_plane_errors: Vec<Error>,
    /// Whether it has left the mesh.
    pub is_closed: bool,
}

impl Status {
    /// Whether it holds a router, and so can find and call others.
    pub fn is_connected(&self) -> bool {
        !self.routers.is_empty()
    }

    /// Whether others can call it through a router.
    pub fn is_reachable(&self) -> bool {
        self.relay_addresses().next().is_some()
    }

    /// Where others reach it through its routers.
    pub fn relay_addresses(&self) -> impl Iterator<Item = &str> {
        self.routers.iter().flat_map(|router| &router.relay_addresses).map(String::as_str)
    }

    fn new(credential_expires_at: SystemTime) -> Self {
        Self {
            routers: Vec::new(),
            router_failures: Vec::new(),
            go_aways: BTreeMap::new(),
            banned: Vec::new(),
            policy_changes: 0,
            credential_expires_at,
            credential_lapsed: false,
            announced: Vec::new(),
            control_plane_errors: Vec::new(),
            is_closed: false,
        }
    }
}

/// A router that a member holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouterStatus {
    /// Who it is.
    pub peer_id: PeerId,
    /// Where it was dialed.
    pub address: String,
    /// The roles in its credential.
    pub roles: Vec<String>,
    /// Where the member is reached through it. Empty for a member that only calls.
    pub relay_addresses: Vec<String>,
}

/// Where the layers put their parts of the [`Status`].
///
/// Publishing waits for any user who holds a borrow of the watched value, and that user may be
/// calling into a layer. So it is never done under a layer's lock.
#[derive(Clone)]
pub(crate) struct StatusWriter {
    current: Arc<Mutex<Status>>,
    published: watch::Sender<Status>,
}

/// The handle's view of the status.
pub(crate) struct StatusReader(StatusWriter);

pub(crate) fn channel(credential_expires_at: SystemTime) -> (StatusWriter, StatusReader) {
    let status = Status::new(credential_expires_at);
    let published = watch::Sender::new(status.clone());
    let writer = StatusWriter { current: Arc::new(status.into()), published };
    (writer.clone(), StatusReader(writer))
}

impl StatusWriter {
    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        self.stage(change);
        self.publish();
    }

    /// Makes a change that watchers see at the next [`publish`](Self::publish). It never waits for them.
    pub(crate) fn stage(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.current.lock());
    }

    pub(crate) fn publish(&self) {
        self.published.send_modify(|published| published.clone_from(&self.current.lock()));
    }
}

impl StatusReader {
    pub(crate) fn current(&self) -> Status {
        self.0.current.lock().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Status> {
        self.0.published.subscribe()
    }
}
