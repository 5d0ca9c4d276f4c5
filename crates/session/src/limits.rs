use std::{num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use meshling_identity::PeerId;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::rate::Bucket;

const TRACKED_PEERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const BURST_SECONDS: u32 = 2;

/// What one peer may ask of this member. Each rate allows a burst of two seconds' worth. Past a
/// limit, a request gets an explicit busy reply and a handshake is closed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// HTTP requests, MCP streams and MCP requests in a second. The default is 20,000.
    pub requests_per_second: u32,
    /// How many of those may be in progress at one time. The default is 1,024.
    pub concurrent_requests: usize,
    /// Handshakes in a second. The default is 100.
    pub handshakes_per_second: u32,
    /// Requests that a router brings from outside the mesh in a second. The default is 200.
    pub ingress_per_second: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            requests_per_second: 20_000,
            concurrent_requests: 1024,
            handshakes_per_second: 100,
            ingress_per_second: 200,
        }
    }
}

pub(crate) struct Limiter {
    limits: Limits,
    peers: Mutex<LruCache<PeerId, Allowance>>,
}

struct Allowance {
    requests: Bucket,
    ingress: Bucket,
    handshakes: Bucket,
    in_progress: Arc<Semaphore>,
}

impl Limiter {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, peers: Mutex::new(LruCache::sparse(TRACKED_PEERS)) }
    }

    /// A permit for one request, or the limit that is in the way.
    pub(crate) fn admit_request(&self, peer: PeerId) -> Result<OwnedSemaphorePermit, String> {
        self.with(peer, |allowance| {
            allowance.requests.admit().and_then(|()| self.permit(allowance))
        })
    }

    /// A permit for one request that `router` brings from outside.
    pub(crate) fn admit_ingress(&self, router: PeerId) -> Result<OwnedSemaphorePermit, String> {
        self.with(router, |allowance| {
            allowance.ingress.admit().and_then(|()| self.permit(allowance))
        })
    }

    /// For a message that starts no work, and so needs no permit.
    pub(crate) fn admit_aside(&self, peer: PeerId) -> Result<(), String> {
        self.with(peer, |allowance| allowance.requests.admit())
    }

    fn permit(&self, allowance: &Allowance) -> Result<OwnedSemaphorePermit, String> {
        let permit = allowance.in_progress.clone().try_acquire_owned();
        permit.map_err(|_| {
            format!("over the limit of {} requests at once", self.limits.concurrent_requests)
        })
    }

    pub(crate) fn admit_handshake(&self, peer: PeerId) -> Result<(), String> {
        self.with(peer, |allowance| allowance.handshakes.admit())
    }

    fn with<T>(&self, peer: PeerId, decide: impl FnOnce(&mut Allowance) -> T) -> T {
        let mut peers = self.peers.lock();
        let allowance = peers.get_or_insert_mut(peer, || Allowance {
            requests: bucket(self.limits.requests_per_second),
            ingress: bucket(self.limits.ingress_per_second),
            handshakes: bucket(self.limits.handshakes_per_second),
            in_progress: Arc::new(Semaphore::new(
                self.limits.concurrent_requests.min(Semaphore::MAX_PERMITS),
            )),
        });
        decide(allowance)
    }
}

fn bucket(per_second: u32) -> Bucket {
    Bucket::new(per_second, per_second.saturating_mul(BURST_SECONDS))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use meshling_identity::Identity;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rate_allows_its_burst_then_refills_and_is_per_peer() {
        let limiter = Limiter::new(Limits { requests_per_second: 10, ..Limits::default() });
        let [loud, quiet] = [(); 2].map(|()| Identity::generate().peer_id());
        let admitted = || (0..100).filter(|_| limiter.admit_request(loud).is_ok()).count();

        assert_eq!(admitted(), 20);
        assert_eq!(
            limiter.admit_request(loud).unwrap_err(),
            "over the limit of 10 requests a second"
        );
        assert!(limiter.admit_request(quiet).is_ok());
        tokio::time::advance(Duration::from_millis(500)).await;
        assert_eq!(admitted(), 5);
    }
}
