use std::time::Duration;

use meshling_runtime::time::{Instant, sleep};
use tokio::sync::Mutex;

/// A token bucket.
pub(crate) struct Bucket {
    per_second: f64,
    burst: f64,
    tokens: f64,
    filled_at: Instant,
}

impl Bucket {
    pub(crate) fn new(per_second: u32, burst: u32) -> Self {
        let burst = burst.into();
        Self { per_second: per_second.into(), burst, tokens: burst, filled_at: Instant::now() }
    }

    /// Takes a token, or names the limit.
    pub(crate) fn admit(&mut self) -> Result<(), String> {
        self.take().map_err(|_| format!("over the limit of {} requests a second", self.per_second))
    }

    /// Takes a token, or says how long until there is one.
    fn take(&mut self) -> Result<(), Duration> {
        let now = Instant::now();
        let earned = now.duration_since(self.filled_at).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(self.burst);
        self.filled_at = now;
        if self.tokens < 1.0 {
            return Err(Duration::try_from_secs_f64((1.0 - self.tokens) / self.per_second)
                .unwrap_or(Duration::MAX));
        }
        self.tokens -= 1.0;
        Ok(())
    }
}

/// Keeps our own requests under a peer's rate limit. They wait in the order in which they came.
pub(crate) struct Pacer(Mutex<Bucket>);

impl Pacer {
    /// Just under the 5 a second, with a burst of 10, past which Go resets a handshake.
    pub(crate) fn of_handshakes() -> Self {
        Self(Bucket::new(4, 8).into())
    }

    /// Under a Go node's 20 a second, with a burst of 30. The margin is for requests that the network
    /// brings closer together than they were sent.
    pub(crate) fn of_requests() -> Self {
        Self(Bucket::new(18, 20).into())
    }

    pub(crate) async fn wait(&self) {
        let mut bucket = self.0.lock().await;
        while let Err(wait) = bucket.take() {
            sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn handshakes_and_requests_stay_within_what_a_go_node_allows() {
        for (pacer, burst, rate) in
            [(Pacer::of_handshakes(), 10.0, 5.0), (Pacer::of_requests(), 30.0, 20.0)]
        {
            let start = Instant::now();
            for sent in 1..=100 {
                pacer.wait().await;
                assert!(f64::from(sent) <= burst + rate * start.elapsed().as_secs_f64());
            }
        }
    }
}
