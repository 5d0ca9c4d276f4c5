//! Staying within what a Go node allows one caller.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use meshling_identity::PeerId;
use meshling_runtime::time::sleep;
use meshling_wire::Service;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, rate::Pacer};

const TRACKED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Each call takes a stream, and a Go node has 16 for all the callers of a command.
const USUAL_CALLS: usize = 4;
/// For calls that have waited for [`SLOW`], so that a few long ones hold up no others.
const FURTHER_CALLS: usize = 4;
const SLOW: Duration = Duration::from_secs(1);

/// What a provider runs, by its own word. A false one harms only the calls that it is sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Software {
    Meshling,
    /// The Python and JS SDKs limit no rate.
    Unlimited,
    /// A Go program goes by the name of its own module.
    MayBeGo,
}

impl Software {
    pub(super) fn named(agent_version: Option<&str>) -> Self {
        match agent_version.and_then(|version| version.split('/').next()) {
            Some("meshling") => Self::Meshling,
            Some("py-libp2p" | "js-libp2p") => Self::Unlimited,
            _ => Self::MayBeGo,
        }
    }
}

/// For the usual calls, and for the further ones.
type Permits = [Arc<Semaphore>; 2];

pub(super) struct Pacing {
    requests: Mutex<LruCache<PeerId, Arc<Pacer>>>,
    calls: Mutex<LruCache<(PeerId, Option<Service>), Permits>>,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { requests: LruCache::sparse(TRACKED).into(), calls: LruCache::sparse(TRACKED).into() }
    }
}

impl Pacing {
    /// Waits until `peer` would take another HTTP request or MCP stream.
    pub(super) async fn wait_for_request(&self, peer: PeerId) {
        let pacer =
            self.requests.lock().get_or_insert(peer, || Pacer::of_requests().into()).clone();
        pacer.wait().await;
    }

    pub(super) async fn call_permit(
        &self,
        peer: PeerId,
        service: Option<Service>,
    ) -> Result<OwnedSemaphorePermit, Error> {
        let new = || [USUAL_CALLS, FURTHER_CALLS].map(|count| Semaphore::new(count).into());
        let [usual, further] = self.calls.lock().get_or_insert((peer, service), new).clone();
        let after_waiting = async {
            sleep(SLOW).await;
            further.acquire_owned().await
        };
        let permit = tokio::select! {
            biased;
            permit = usual.acquire_owned() => permit,
            permit = after_waiting => permit,
        };
        permit.map_err(|_| Error::Closed)
    }
}
