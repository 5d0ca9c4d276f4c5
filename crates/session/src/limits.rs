use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use meshling_identity::PeerId;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

const TRACKED_PEERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Just under the 5 a second, with a burst of 10, past which Go resets a handshake.
const OUTBOUND_HANDSHAKES_PER_SECOND: u32 = 4;

/// What one peer may ask of this member. Each rate allows a burst of two seconds' worth. Past a
/// limit, a request gets an explicit busy reply and a handshake is closed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// HTTP requests, MCP streams and MCP requests in a second. The default is 20,000.
    pub requests_per_second: u32,
    /// The same, in progress at one time. The default is 1,024.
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
    handshakes_in: Bucket,
    handshakes_out: Bucket,
    in_progress: Arc<Semaphore>,
}

impl Limiter {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, peers: Mutex::new(LruCache::sparse(TRACKED_PEERS)) }
    }

    /// A place for one request, or the limit that is in the way.
    pub(crate) fn admit_request(&self, peer: PeerId) -> Result<OwnedSemaphorePermit, String> {
        self.with(peer, |allowance, now| {
            allowance.requests.admit(now).and_then(|()| self.place(allowance))
        })
    }

    /// The same for one that `router` brings from outside.
    pub(crate) fn admit_ingress(&self, router: PeerId) -> Result<OwnedSemaphorePermit, String> {
        self.with(router, |allowance, now| {
            allowance.ingress.admit(now).and_then(|()| self.place(allowance))
        })
    }

    /// For a message that starts no work, and so needs no place.
    pub(crate) fn admit_aside(&self, peer: PeerId) -> Result<(), String> {
        self.with(peer, |allowance, now| allowance.requests.admit(now))
    }

    fn place(&self, allowance: &Allowance) -> Result<OwnedSemaphorePermit, String> {
        let place = allowance.in_progress.clone().try_acquire_owned();
        place.map_err(|_| {
            format!("over the limit of {} requests at once", self.limits.concurrent_requests)
        })
    }

    pub(crate) fn admit_handshake(&self, peer: PeerId) -> Result<(), String> {
        self.with(peer, |allowance, now| allowance.handshakes_in.admit(now))
    }

    /// Waits until `peer` would accept another handshake from this member.
    pub(crate) async fn pace_handshake(&self, peer: PeerId) {
        while let Err(wait) = self.with(peer, |allowance, now| allowance.handshakes_out.take(now)) {
            tokio::time::sleep(wait).await;
        }
    }

    fn with<T>(&self, peer: PeerId, decide: impl FnOnce(&mut Allowance, Instant) -> T) -> T {
        let (mut peers, now) = (self.peers.lock(), Instant::now());
        let allowance = peers.get_or_insert_mut(peer, || Allowance {
            requests: Bucket::new(self.limits.requests_per_second, now),
            ingress: Bucket::new(self.limits.ingress_per_second, now),
            handshakes_in: Bucket::new(self.limits.handshakes_per_second, now),
            handshakes_out: Bucket::new(OUTBOUND_HANDSHAKES_PER_SECOND, now),
            in_progress: Arc::new(Semaphore::new(
                self.limits.concurrent_requests.min(Semaphore::MAX_PERMITS),
            )),
        });
        decide(allowance, now)
    }
}

struct Bucket {
    per_second: f64,
    tokens: f64,
    filled_at: Instant,
}

impl Bucket {
    const BURST_SECONDS: f64 = 2.0;

    fn new(per_second: u32, now: Instant) -> Self {
        Self {
            per_second: per_second.into(),
            tokens: f64::from(per_second) * Self::BURST_SECONDS,
            filled_at: now,
        }
    }

    fn admit(&mut self, now: Instant) -> Result<(), String> {
        self.take(now)
            .map_err(|_| format!("over the limit of {} requests a second", self.per_second))
    }

    /// Takes a token, or says how long until there is one.
    fn take(&mut self, now: Instant) -> Result<(), Duration> {
        let earned = now.duration_since(self.filled_at).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(self.per_second * Self::BURST_SECONDS);
        self.filled_at = now;
        if self.tokens < 1.0 {
            return Err(Duration::try_from_secs_f64((1.0 - self.tokens) / self.per_second)
                .unwrap_or(Duration::MAX));
        }
        self.tokens -= 1.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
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

    #[tokio::test(start_paused = true)]
    async fn outbound_handshakes_stay_within_what_a_go_node_allows() {
        let (limiter, peer, start) =
            (Limiter::new(Limits::default()), Identity::generate().peer_id(), Instant::now());
        for sent in 1..=100 {
            limiter.pace_handshake(peer).await;
            assert!(f64::from(sent) <= 10.0 + 5.0 * start.elapsed().as_secs_f64());
        }
    }
}
