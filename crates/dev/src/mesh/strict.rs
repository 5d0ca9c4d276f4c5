//! The limits of a real control plane and real routers, which a strict mesh keeps.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const CIRCUIT_LIMIT: Duration = Duration::from_hours(1);
/// How long a record takes to reach the routers that it was not given to.
pub(super) const DIRECTORY_LAG: Duration = Duration::from_millis(200);
/// How long a member with an ephemeral token is kept after its last refresh.
pub(super) const EPHEMERAL_RETENTION: Duration = Duration::from_hours(1);

pub(super) struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When the allowance will be whole again.
    recovered_at: Instant,
}

impl RateLimit {
    /// For each peer, at each router.
    pub(super) fn of_handshakes() -> Self {
        Self { interval: Duration::from_secs(1) / 5, burst: 10, recovered_at: Instant::now() }
    }

    /// For the whole mesh.
    pub(super) fn of_enrollments() -> Self {
        Self { interval: Duration::from_secs(1) / 10, burst: 20, recovered_at: Instant::now() }
    }

    pub(super) fn allows(&mut self) -> bool {
        let now = Instant::now();
        let recovered_at = self.recovered_at.max(now) + self.interval;
        let is_allowed = recovered_at <= now + self.interval * self.burst;
        if is_allowed {
            self.recovered_at = recovered_at;
        }
        is_allowed
    }
}
