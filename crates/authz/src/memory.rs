//! What an authorizer has allowed before. An authorizer's keys, credential and policy never change,
//! so of all that a verdict rests on, only the time can.

use std::{
    num::NonZeroUsize,
    time::{Duration, SystemTime},
};

use lru::LruCache;
use meshling_identity::PeerId;
use meshling_wire::time::{from_unix_seconds, unix_seconds};
use parking_lot::Mutex;

use crate::{Action, Token, Verified};

const CALLERS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const ACTIONS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
const LARGEST_TOKEN: usize = 8 * 1024;
const LARGEST_ACTION: usize = 1024;

/// The times at which an outcome is sure to be the same, both ends included.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    from: SystemTime,
    until: SystemTime,
}

impl Period {
    /// Datalog sees the time in whole seconds, so what reads it holds for this second only.
    pub(crate) fn new(now: SystemTime, expiry: SystemTime, reads_time: bool) -> Self {
        let from = from_unix_seconds(unix_seconds(now));
        let end_of_second = from + (Duration::from_secs(1) - Duration::from_nanos(1));
        Self { from, until: if reads_time { expiry.min(end_of_second) } else { expiry } }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), until: self.until.min(other.until) }
    }

    pub(crate) fn has(self, now: SystemTime) -> bool {
        (self.from..=self.until).contains(&now)
    }
}

pub(crate) struct Memory(Mutex<LruCache<(PeerId, Token), Caller>>);

struct Caller {
    verified: Verified,
    allowed: LruCache<Action, Period>,
}

impl Default for Memory {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(CALLERS)))
    }
}

impl Memory {
    /// The caller if it is known, and whether it is also known to be allowed `action`.
    pub(crate) fn recall(
        &self,
        peer: PeerId,
        token: &Token,
        action: &Action,
        now: SystemTime,
    ) -> Option<(Verified, bool)> {
        let mut callers = self.0.lock();
        let caller = callers.get_mut(&(peer, token.clone()));
        let caller = caller.filter(|caller| caller.verified.holds_at(now))?;
        Some((
            caller.verified.clone(),
            caller.allowed.get(action).is_some_and(|period| period.has(now)),
        ))
    }

    /// `grounds` is how long all but the caller's own token stays as it was.
    pub(crate) fn keep(
        &self,
        token: &Token,
        verified: &Verified,
        action: &Action,
        now: SystemTime,
        grounds: Period,
    ) {
        if token.as_bytes().len() > LARGEST_TOKEN || action.size() > LARGEST_ACTION {
            return;
        }
        let period = verified.period();
        let fresh = || Caller { verified: verified.clone(), allowed: LruCache::sparse(ACTIONS) };
        let mut callers = self.0.lock();
        let caller = callers.get_or_insert_mut((verified.peer_id(), token.clone()), fresh);
        if !caller.verified.holds_at(now) {
            *caller = fresh();
        }
        caller.allowed.put(action.clone(), period.and(grounds));
    }
}
