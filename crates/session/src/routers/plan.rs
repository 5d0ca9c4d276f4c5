//! When to join, renew, redial and shun. It does no I/O and reads no clock: it is told what
//! happened, and asked what to do next.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use meshling_identity::PeerId;
use meshling_runtime::time::Instant;

use crate::Peer;

const RENEW_AHEAD: Duration = Duration::from_mins(2);
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);
const SHUN: Duration = Duration::from_mins(5);
const LONGEST_SHUN: Duration = Duration::from_hours(1);
/// With no router at all, a member cannot afford to wait out a failed one's shun.
const STRANDED_RETRY: Duration = Duration::from_secs(10);
/// A connection that drops sooner than this counts as a failed try, which ends a tight loop.
const STABLE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Plan {
    count: usize,
    redial_waits: Vec<Duration>,
    /// Best first.
    candidates: Vec<Peer>,
    slots: BTreeMap<PeerId, Slot>,
    shunned: BTreeMap<PeerId, Shun>,
    /// When a member with no router next tries everything.
    stranded_retry: Option<Instant>,
    wants_catalog: bool,
}

#[derive(Clone, Copy)]
enum Slot {
    /// `redials` counts the tries at a router that was held, and is `None` for a new one.
    Joining {
        redials: Option<usize>,
    },
    Held {
        since: Instant,
        redials: usize,
        renew_at: Option<Instant>,
    },
    Waiting {
        redials: usize,
        until: Instant,
    },
}

#[derive(Clone, Copy)]
struct Shun {
    until: Instant,
    /// The router asked for it, so it holds even for a member that has no other.
    is_requested: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Join { router: PeerId, is_retry: bool },
    Renew(PeerId),
    PullCatalog,
}

impl Plan {
    pub(super) fn new(count: usize, redial_waits: Vec<Duration>) -> Self {
        let (slots, shunned) = Default::default();
        Self {
            count,
            redial_waits,
            candidates: Vec::new(),
            slots,
            shunned,
            stranded_retry: None,
            wants_catalog: false,
        }
    }

    /// What to start now, and when to ask again if nothing happens before then.
    pub(super) fn poll(&mut self, now: Instant) -> (Vec<Step>, Instant) {
        let mut steps = Vec::new();
        let is_rescue = self.slots.is_empty() && self.stranded_retry.is_some_and(|at| at <= now);
        self.shunned.retain(|_, shun| shun.until > now && (shun.is_requested || !is_rescue));
        if is_rescue || std::mem::take(&mut self.wants_catalog) {
            steps.push(Step::PullCatalog);
        }

        for (&router, slot) in &mut self.slots {
            match slot {
                Slot::Held { renew_at, .. } if renew_at.is_some_and(|at| at <= now) => {
                    *renew_at = None;
                    steps.push(Step::Renew(router));
                }
                &mut Slot::Waiting { redials, until } if until <= now => {
                    *slot = Slot::Joining { redials: Some(redials + 1) };
                    steps.push(Step::Join { router, is_retry: redials > 0 });
                }
                _ => {}
            }
        }
        while let Some(router) = self.next_candidate(now) {
            self.slots.insert(router, Slot::Joining { redials: None });
            steps.push(Step::Join { router, is_retry: is_rescue });
        }

        let pending_rescue = self.stranded_retry.filter(|_| !is_rescue);
        self.stranded_retry =
            self.slots.is_empty().then(|| pending_rescue.unwrap_or(now + STRANDED_RETRY));
        let timers = self.slots.values().filter_map(|slot| match *slot {
            Slot::Held { renew_at, .. } => renew_at,
            Slot::Waiting { until, .. } => Some(until),
            Slot::Joining { .. } => None,
        });
        let timers =
            timers.chain(self.shunned.values().map(|shun| shun.until)).chain(self.stranded_retry);
        (steps, timers.min().unwrap_or(now + LONGEST_SHUN))
    }

    pub(super) fn set_candidates(&mut self, candidates: Vec<Peer>) {
        // A failure at an address that the router has left says nothing about its new one.
        let has_moved = |id| {
            candidates.iter().any(|new| {
                new.id == id && self.candidates.iter().any(|old| old.id == id && old != new)
            })
        };
        self.shunned.retain(|&id, shun| shun.is_requested || !has_moved(id));
        self.candidates = candidates;
    }

    /// Forgets every router that `keep` does not want, such as a banned one.
    pub(super) fn retain(&mut self, keep: impl Fn(PeerId) -> bool) {
        self.candidates.retain(|router| keep(router.id));
        self.slots.retain(|&router, _| keep(router));
    }

    /// `lifetime` is the reservation's, if there is one.
    pub(super) fn joined(&mut self, router: PeerId, lifetime: Option<Duration>, now: Instant) {
        if let Some(slot) = self.slots.get_mut(&router)
            && let Slot::Joining { redials } = *slot
        {
            let renew_at = lifetime.map(|lifetime| renewal(lifetime, now));
            *slot = Slot::Held { since: now, redials: redials.unwrap_or_default(), renew_at };
        }
    }

    pub(super) fn renewed(&mut self, router: PeerId, lifetime: Duration, now: Instant) {
        if let Some(Slot::Held { renew_at, .. }) = self.slots.get_mut(&router) {
            *renew_at = Some(renewal(lifetime, now));
        }
    }

    pub(super) fn failed(&mut self, router: PeerId, now: Instant) {
        match self.slots.get(&router) {
            Some(&Slot::Joining { redials: Some(redials) }) => self.redial(router, redials, now),
            _ => self.shun(router, Shun { until: now + SHUN, is_requested: false }),
        }
    }

    pub(super) fn lost(&mut self, router: PeerId, now: Instant) {
        if let Some(&Slot::Held { since, redials, .. }) = self.slots.get(&router) {
            self.redial(router, if now - since < STABLE_AFTER { redials } else { 0 }, now);
        }
    }

    pub(super) fn sent_away(
        &mut self,
        router: PeerId,
        retry_after: Option<Duration>,
        now: Instant,
    ) {
        let wait = retry_after.filter(|wait| !wait.is_zero()).unwrap_or(SHUN).min(LONGEST_SHUN);
        self.shun(router, Shun { until: now + wait, is_requested: true });
        self.wants_catalog = true;
    }

    /// Ends the waits that failures have caused, but none that a router has asked for.
    pub(super) fn retry_now(&mut self, now: Instant) {
        for slot in self.slots.values_mut() {
            if let Slot::Waiting { until, .. } = slot {
                *until = now;
            }
        }
        self.stranded_retry = self.stranded_retry.map(|_| now);
        self.shunned.retain(|_, shun| shun.is_requested);
    }

    pub(super) fn holds(&self, router: PeerId) -> bool {
        matches!(self.slots.get(&router), Some(Slot::Held { .. }))
    }

    pub(super) fn holds_any(&self) -> bool {
        self.slots.keys().any(|&router| self.holds(router))
    }

    /// Whether no router is being joined, and none is about to be.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        !self.slots.values().any(|slot| matches!(slot, Slot::Joining { .. }))
            && self.next_candidate(now).is_none()
    }

    /// A router with the addresses that the catalog has for it now.
    pub(super) fn candidate(&self, router: PeerId) -> Peer {
        self.candidates
            .iter()
            .find(|candidate| candidate.id == router)
            .cloned()
            .unwrap_or_else(|| router.into())
    }

    fn next_candidate(&self, now: Instant) -> Option<PeerId> {
        let is_free = |id: &PeerId| {
            !self.slots.contains_key(id)
                && self.shunned.get(id).is_none_or(|shun| shun.until <= now)
        };
        self.candidates
            .iter()
            .map(|router| router.id)
            .find(is_free)
            .filter(|_| self.slots.len() < self.count)
    }

    /// The first try is at once, and each further one follows a wait.
    fn redial(&mut self, router: PeerId, redials: usize, now: Instant) {
        match redials
            .checked_sub(1)
            .map_or(Some(&Duration::ZERO), |index| self.redial_waits.get(index))
        {
            Some(&wait) => drop(
                self.slots
                    .insert(router, Slot::Waiting { redials, until: now + wait.min(LONGEST_SHUN) }),
            ),
            None => self.shun(router, Shun { until: now + SHUN, is_requested: false }),
        }
    }

    /// A shun is only ever extended.
    fn shun(&mut self, router: PeerId, new: Shun) {
        self.slots.remove(&router);
        let shun = self.shunned.entry(router).or_insert(new);
        *shun = Shun {
            until: shun.until.max(new.until),
            is_requested: shun.is_requested || new.is_requested,
        };
    }
}

fn renewal(lifetime: Duration, now: Instant) -> Instant {
    now + lifetime
        .saturating_sub(RENEW_AHEAD)
        .max(lifetime / 2)
        .clamp(SHORTEST_RENEWAL, LONGEST_SHUN)
}
