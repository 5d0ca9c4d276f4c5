//! Closing without abandoning a task.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use meshling_runtime::time::{Instant, sleep_until, timeout, timeout_at};

use super::{
    Running, Tasks,
    running::{Interruption, Origin},
};
use crate::drain::Drain;

/// Time to store what has become of the tasks that were stopped, and again to push it.
const LAST_WRITES: Duration = Duration::from_secs(2);
/// Longer than a client's longest pause between two polls.
const LAST_POLLS: Duration = Duration::from_millis(2500);

/// The ways by which requests reach an agent.
#[derive(Default)]
pub(super) struct Servers {
    ours: Vec<Drain>,
    /// Some come by a way whose closing we would not hear of.
    has_another: bool,
    is_agent_draining: bool,
}

impl Tasks {
    /// Notes the server that requests come through, if it is one of ours.
    pub(crate) fn served_by(self: &Arc<Self>, server: Option<&Drain>) {
        self.start();
        match server {
            Some(server) if server.include(self) => {
                let ours = &mut self.servers.lock().ours;
                ours.retain(|known| !known.has_begun());
                ours.push(server.clone());
            }
            Some(_) => {}
            None => self.servers.lock().has_another = true,
        }
    }

    /// Whether a new task that comes through `server` must be refused.
    pub(super) fn is_closing(&self, server: Option<&Drain>) -> bool {
        server.is_some_and(Drain::has_begun) || self.servers.lock().is_agent_draining
    }

    /// Whether a new task could come by any way at all.
    pub(super) fn is_open(&self) -> bool {
        let Servers { ours, has_another, is_agent_draining } = &*self.servers.lock();
        let has_a_way = *has_another || ours.is_empty() || !ours.iter().all(Drain::has_begun);
        has_a_way && !is_agent_draining && !self.stop.is_cancelled()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_open() && !self.upkeep.has_lost_the_store()
    }

    /// Waits for the tasks that came through `server`, or for all, and stops those that are late.
    pub(crate) async fn drain(&self, server: Option<&Drain>) {
        self.servers.lock().is_agent_draining |= server.is_none();
        let deadline = Instant::now() + self.settings.limits.drain;
        let awaited = || {
            let is_awaited = |running: &Arc<Running>| match &running.origin {
                _ if server.is_none() => true,
                Origin::Request(through) => through.as_ref() == server,
                Origin::Resumed => !self.is_open(),
            };
            self.slots.all().into_iter().filter(is_awaited).collect::<Vec<_>>()
        };

        // More may start meanwhile, when a question is answered.
        let mut is_any_unseen = false;
        while let running = awaited()
            && !running.is_empty()
        {
            let ended = || join_all(running.iter().map(|running| running.ended()));
            if timeout_at(deadline, ended()).await.is_err() {
                let late = awaited();
                tracing::warn!(
                    tasks = late.len(),
                    "stopping the tasks that have not ended in time"
                );
                late.iter().for_each(|running| running.interrupt(Interruption::Stop));
                timeout(LAST_WRITES, join_all(late.iter().map(|running| running.ended())))
                    .await
                    .ok();
                break;
            }
            // Those who wait for a task get to run first.
            tokio::task::yield_now().await;
            is_any_unseen |= running.iter().any(|running| !running.is_seen_to_end());
        }

        timeout_at(deadline.max(Instant::now() + LAST_WRITES), self.deliveries.idle()).await.ok();
        // There may be no other replica for a caller's next poll.
        if is_any_unseen {
            sleep_until(deadline.min(Instant::now() + LAST_POLLS)).await;
        }
        if server.is_none() {
            self.drained.cancel();
        }
    }
}
