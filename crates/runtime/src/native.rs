pub use tokio::{
    runtime::Handle,
    task::{JoinError, JoinHandle, spawn, spawn_blocking},
};
pub use tokio_util::task::AbortOnDropHandle;

/// Timers, and both clocks.
pub mod time {
    use std::time::SystemTime;

    pub use tokio::time::{
        Instant, Sleep, error::Elapsed, sleep, sleep_until, timeout, timeout_at,
    };

    /// The time of day.
    pub fn now() -> SystemTime {
        SystemTime::now()
    }
}

/// Waits until a page is online, visible or running again. Only a browser says so, and so this never returns.
pub async fn resumed() {
    std::future::pending().await
}
