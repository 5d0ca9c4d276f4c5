//! What an agent does unasked: it keeps its leases, and looks for changes and for work that is due.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use meshling_runtime::{
    Handle,
    time::{Instant, sleep},
};
use parking_lot::Mutex;

use super::Tasks;
use crate::{BoxError, agent::settings::Settings};

const LONGEST_TICK: Duration = Duration::from_millis(500);
/// How often the store is asked about tasks that are followed here and run elsewhere.
const FOLLOW_PERIOD: Duration = Duration::from_millis(100);
const EXPIRY_PERIOD: Duration = Duration::from_mins(1);
const DUE_BATCH: usize = 1024;
const AT_ONCE: usize = 8;
/// After the store comes back, owners get so many ticks to renew before anyone takes their tasks.
const GRACE_TICKS: u32 = 4;

pub(super) struct Upkeep {
    is_started: AtomicBool,
    reach: Mutex<Reach>,
}

/// Lets the upkeep start again, for an agent that outlives the runtime that it was first used in.
struct Started(Arc<Tasks>);

impl Drop for Started {
    fn drop(&mut self) {
        self.0.upkeep.is_started.store(false, Ordering::Relaxed);
    }
}

/// Whether the store answers.
#[derive(Clone, Copy)]
enum Reach {
    Untried,
    Since(Instant),
    Lost,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self { is_started: false.into(), reach: Reach::Untried.into() }
    }
}

impl Upkeep {
    pub(super) fn has_had_time_to_renew(&self, settings: &Settings) -> bool {
        let grace = tick(settings) * GRACE_TICKS;
        matches!(*self.reach.lock(), Reach::Since(since) if since.elapsed() >= grace)
    }

    pub(super) fn has_lost_the_store(&self) -> bool {
        matches!(*self.reach.lock(), Reach::Lost)
    }

    fn note<T>(&self, result: Result<T, BoxError>) -> Option<T> {
        let mut reach = self.reach.lock();
        match (&result, *reach) {
            (Ok(_), Reach::Since(_)) | (Err(_), Reach::Lost) => {}
            (Ok(_), _) => *reach = Reach::Since(Instant::now()),
            (Err(error), _) => {
                tracing::error!(%error, "the task store does not answer");
                *reach = Reach::Lost;
            }
        }
        result.ok()
    }
}

impl Tasks {
    /// It does nothing the second time, or outside a runtime.
    pub(crate) fn start(self: &Arc<Self>) {
        if self.upkeep.is_started.load(Ordering::Relaxed) {
            return;
        }
        let Ok(runtime) = Handle::try_current() else { return };
        if self.upkeep.is_started.swap(true, Ordering::Relaxed) {
            return;
        }
        let started = Started(self.clone());
        runtime.spawn(async move {
            let Started(tasks) = &started;
            // Side by side, so that a slow sweep cannot cost a lease.
            let chores = async {
                tokio::join!(
                    tasks.keep_leases(),
                    tasks.keep_looking_for_amendments(),
                    tasks.keep_sweeping(),
                    tasks.keep_watching(),
                    tasks.keep_expiring()
                )
            };
            tasks.stop.run_until_cancelled(chores).await;
        });
    }

    async fn keep_leases(&self) {
        let lease = self.settings.limits.lease;
        loop {
            sleep(tick(&self.settings)).await;
            let mut all = self.slots.claimed();
            all.retain(|running| running.lease_left() < lease / 3 * 2);
            if all.is_empty() {
                continue;
            }
            let held =
                all.iter().map(|running| (running.id.clone(), running.run.clone())).collect();
            let asked_at = Instant::now();
            let renewed = self.upkeep.note(self.settings.store.renew(held, lease).await);
            let renewed: HashSet<_> = renewed.into_iter().flatten().collect();
            for running in all.iter().filter(|running| renewed.contains(&running.run)) {
                running.extend_lease(asked_at, lease);
            }
        }
    }

    async fn keep_looking_for_amendments(&self) {
        loop {
            sleep(tick(&self.settings)).await;
            self.look_for_amendments().await;
        }
    }

    /// Wakes each run whose task another replica has cancelled, given a webhook, or taken over.
    async fn look_for_amendments(&self) {
        let all = self.slots.claimed();
        if all.is_empty() {
            return;
        }
        let ids = all.iter().map(|running| running.id.clone()).collect();
        let Some(revisions) = self.upkeep.note(self.settings.store.revisions(ids).await) else {
            return;
        };
        let revisions: HashMap<_, _> = revisions.into_iter().collect();
        for running in all {
            if revisions.get(&running.id).is_none_or(|stored| *stored > running.revision()) {
                running.changed.notify_one();
            }
        }
    }

    async fn keep_sweeping(self: &Arc<Self>) {
        loop {
            let due =
                self.upkeep.note(self.settings.store.due(DUE_BATCH).await).unwrap_or_default();
            let attending = stream::iter(due).for_each_concurrent(AT_ONCE, |id| async move {
                if let Err(error) = self.attend_if_due(&id).await {
                    tracing::warn!(%error, task = id, "could not attend to a task");
                }
            });
            attending.await;
            sleep(tick(&self.settings)).await;
        }
    }

    async fn attend_if_due(self: &Arc<Self>, id: &str) -> Result<(), BoxError> {
        if self.deliveries.has(id) {
            return Ok(());
        }
        match self.load(id).await? {
            Some(found) if found.is_due && self.may_step_in(&found.stored) => {
                self.attend_to(found).await
            }
            _ => Ok(()),
        }
    }

    async fn keep_watching(&self) {
        loop {
            let ids = self.watchers.watched().await;
            if let Ok(revisions) = self.settings.store.revisions(ids.clone()).await {
                let revisions: HashMap<_, _> = revisions.into_iter().collect();
                for id in &ids {
                    // No revision is this high, so its followers look, and find the task gone.
                    self.watchers.tell(id, revisions.get(id).copied().unwrap_or(u64::MAX));
                }
            }
            sleep(FOLLOW_PERIOD).await;
        }
    }

    async fn keep_expiring(&self) {
        let period = self.settings.limits.retention.clamp(tick(&self.settings), EXPIRY_PERIOD);
        loop {
            sleep(period).await;
            while matches!(self.settings.store.remove_expired().await, Ok(true)) {}
        }
    }
}

fn tick(settings: &Settings) -> Duration {
    (settings.limits.lease / 10).min(LONGEST_TICK)
}
