use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

/// Longer than any linger, grace or redial.
const SETTLING: Duration = Duration::from_secs(60);

/// What this process is holding.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    tasks: usize,
    descriptors: usize,
    kibibytes: usize,
}

impl Level {
    /// What may stay once all has been dropped: the log's backlog, and tables made on first use.
    pub(crate) const LEFTOVER: Self = Self { tasks: 0, descriptors: 0, kibibytes: 512 };
    /// What 500 callers may leave with an agent and its mesh: remembered verdicts, tasks and records.
    /// The agent may also have a few more connections to the control plane.
    pub(crate) const CALLERS: Self = Self { tasks: 8, descriptors: 8, kibibytes: 8 * 1024 };
    /// What running members may gain: bounded stores of tasks, verdicts and records.
    pub(crate) const CACHES: Self = Self { tasks: 0, descriptors: 0, kibibytes: 4096 };

    pub(crate) fn now() -> Result<Self> {
        Ok(Self {
            tasks: Handle::current().metrics().num_alive_tasks(),
            descriptors: std::fs::read_dir("/proc/self/fd")?.count(),
            kibibytes: crate::HEAP.allocated() / 1024,
        })
    }

    /// Waits until the process is back at this level, give or take `slack`.
    pub(crate) async fn regained(self, slack: Self) -> Result<Self> {
        let since = Instant::now();
        loop {
            let now = Self::now()?;
            if now.tasks <= self.tasks + slack.tasks
                && now.descriptors <= self.descriptors + slack.descriptors
                && now.kibibytes <= self.kibibytes + slack.kibibytes
            {
                return Ok(now);
            }
            ensure!(since.elapsed() < SETTLING, "something leaks: from {self} to {now}");
            sleep(Duration::from_millis(100)).await;
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tasks, {} descriptors, {} KiB", self.tasks, self.descriptors, self.kibibytes)
    }
}
