//! The tasks that run in this process, and each caller's share of them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{Running, Tasks};
use crate::{agent::fault::Fault, error::code};

#[derive(Default)]
pub(super) struct Slots(Mutex<Taken>);

#[derive(Default)]
struct Taken {
    /// By run, since two runs of one task may each be about to claim it.
    runs: HashMap<String, Arc<Running>>,
    /// By task, once the store has taken the claim.
    claimed: HashMap<String, Arc<Running>>,
    by_caller: HashMap<Option<String>, usize>,
    has_named_callers: bool,
}

/// A place among the running tasks, which is given up when this is dropped.
pub(super) struct Slot {
    pub(super) tasks: Arc<Tasks>,
    pub(super) running: Arc<Running>,
}

impl Slots {
    pub(super) fn get(&self, task_id: &str) -> Option<Arc<Running>> {
        self.0.lock().claimed.get(task_id).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Running>> {
        self.0.lock().runs.values().cloned().collect()
    }

    pub(super) fn claimed(&self) -> Vec<Arc<Running>> {
        self.0.lock().claimed.values().cloned().collect()
    }
}

impl Slot {
    pub(super) fn take(tasks: &Arc<Tasks>, running: Arc<Running>) -> Result<Self, Fault> {
        let limits = &tasks.settings.limits;
        let mut taken = tasks.slots.0.lock();
        taken.has_named_callers |= running.owner.is_some();
        let quota = match running.owner {
            Some(_) => limits.running_per_caller,
            None if !taken.has_named_callers => limits.running,
            None => limits
                .running_per_caller
                .max(limits.running.saturating_sub(limits.running_per_caller)),
        };
        let busy = |who, limit| {
            Fault::new(code::BUSY, format!("{who} is at its limit of {limit} running tasks"))
        };
        if taken.runs.len() >= limits.running {
            return Err(busy("the agent", limits.running));
        }
        if taken.by_caller.get(&running.owner).copied().unwrap_or(0) >= quota {
            return Err(busy("this caller", quota));
        }
        *taken.by_caller.entry(running.owner.clone()).or_default() += 1;
        taken.runs.insert(running.run.clone(), running.clone());
        Ok(Self { tasks: tasks.clone(), running })
    }

    pub(super) fn mark_claimed(&self) {
        self.tasks.slots.0.lock().claimed.insert(self.running.id.clone(), self.running.clone());
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let running = &self.running;
        let mut taken = self.tasks.slots.0.lock();
        taken.runs.remove(&running.run);
        if taken.claimed.get(&running.id).is_some_and(|claimed| Arc::ptr_eq(claimed, running)) {
            taken.claimed.remove(&running.id);
        }
        if let Some(count) = taken.by_caller.get_mut(&running.owner) {
            *count -= 1;
            if *count == 0 {
                taken.by_caller.remove(&running.owner);
            }
        }
        drop(taken);
        running.mark_ended();
    }
}
