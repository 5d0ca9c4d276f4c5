use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use futures::future::join_all;
use meshling_carrier::Flight;
use meshling_runtime::time::{Instant, sleep};
use parking_lot::Mutex;

use crate::{Error, Session};

/// While every session is busy, the pool may grow to this many times its limit.
const BURST: usize = 4;
/// Nothing announces that a session has become idle.
const ROOM_CHECK: Duration = Duration::from_millis(25);

/// Open sessions by key, up to a limit. A session with a call in flight is never closed to make
/// room, and nobody is refused. While all are busy the pool grows to four times its limit, and a
/// caller that needs yet another waits until one is idle.
///
/// Beside each session it keeps a `T`, by which the owner can tell that it is outdated.
#[derive(Debug)]
pub struct Pool<K, T> {
    limits: PoolLimits,
    slots: Mutex<HashMap<K, Slot<T>>>,
}

/// The bounds on the sessions that are not [shared](Seat::Shared). Zero turns one off.
#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    /// Sessions of any kind.
    pub sessions: usize,
    /// Those that are child processes.
    pub processes: usize,
    /// How long one may go unused.
    pub idle: Duration,
}

impl PoolLimits {
    /// So many sessions, for however long.
    pub const fn of(sessions: usize) -> Self {
        Self { sessions, processes: 0, idle: Duration::ZERO }
    }
}

/// Whose a session is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    /// Everyone's. No limit applies.
    Shared,
    /// One user's, or any other that counts toward the limit.
    Personal,
    /// One user's, in a child process.
    PersonalProcess,
}

#[derive(Debug)]
struct Slot<T> {
    seat: Seat,
    used_at: Instant,
    flight: Arc<Flight<(Session, T), Error>>,
}

impl<K: Hash + Eq + Clone, T: Clone> Pool<K, T> {
    /// An empty pool.
    pub fn new(limits: PoolLimits) -> Self {
        Self { limits, slots: Mutex::default() }
    }

    /// The session for `key`, if it is open and `is_current`, and otherwise a new one. Callers
    /// that need a new one at the same time share it.
    pub async fn get<F>(
        &self,
        key: K,
        seat: Seat,
        is_current: impl Fn(&T) -> bool,
        open: impl FnOnce() -> F,
    ) -> Result<Session, Error>
    where
        F: Future<Output = Result<(Session, T), Error>>,
    {
        let flight = loop {
            match self.slot_for(&key, seat) {
                Some(flight) => break flight,
                None => sleep(ROOM_CHECK).await,
            }
        };
        let is_usable = |(session, tag): &(Session, T)| {
            session.close_if_frozen();
            session.is_open() && is_current(tag)
        };
        Ok(flight.get(is_usable, open).await?.0)
    }

    /// Lets go of each session whose key is `unwanted`. It ends once its calls in flight have.
    pub fn remove(&self, unwanted: impl Fn(&K) -> bool) {
        self.slots.lock().retain(|key, _| !unwanted(key));
    }

    /// Closes what has been idle too long, or is over a limit. Call it on a timer.
    pub fn sweep(&self) {
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| {
            if !slot.is_idle() {
                slot.used_at = Instant::now();
            }
            slot.seat == Seat::Shared
                || self.limits.idle.is_zero()
                || slot.used_at.elapsed() <= self.limits.idle
        });
        self.make_room(&mut slots);
    }

    /// Ends every session, and waits until their servers have been told.
    pub async fn close(&self) {
        let slots = std::mem::take(&mut *self.slots.lock());
        let open = slots.values().filter_map(|slot| {
            slot.flight.peek(|kept| kept.map(|(session, _)| session.clone()))?
        });
        join_all(open.collect::<Vec<_>>().iter().map(Session::close)).await;
    }

    /// `None` if it would be a new one, and there is no room.
    fn slot_for(&self, key: &K, seat: Seat) -> Option<Arc<Flight<(Session, T), Error>>> {
        let mut slots = self.slots.lock();
        let used_at = Instant::now();
        if let Some(slot) = slots.get_mut(key) {
            slot.seat = seat;
            slot.used_at = used_at;
            return Some(slot.flight.clone());
        }
        slots.retain(|_, slot| !slot.has_ended());
        let flight = Arc::<Flight<_, _>>::default();
        slots.insert(key.clone(), Slot { seat, used_at, flight: flight.clone() });
        self.make_room(&mut slots);
        let is_full = |(limit, seats): (usize, &[Seat])| {
            let taken = slots.values().filter(|slot| seats.contains(&slot.seat)).count();
            seats.contains(&seat) && taken > limit.saturating_mul(BURST)
        };
        if self.bounds().any(is_full) {
            slots.remove(key);
            return None;
        }
        Some(flight)
    }

    /// Each limit that is set, with the seats that count toward it.
    fn bounds(&self) -> impl Iterator<Item = (usize, &'static [Seat])> + use<K, T> {
        let bounds = [
            (self.limits.processes, &[Seat::PersonalProcess][..]),
            (self.limits.sessions, &[Seat::PersonalProcess, Seat::Personal]),
        ];
        bounds.into_iter().filter(|&(limit, _)| limit > 0)
    }

    fn make_room(&self, slots: &mut HashMap<K, Slot<T>>) {
        for (limit, seats) in self.bounds() {
            let counted = || slots.iter().filter(|(_, slot)| seats.contains(&slot.seat));
            let mut idle: Vec<_> = counted()
                .filter(|(_, slot)| slot.is_idle())
                .map(|(key, slot)| (slot.used_at, key.clone()))
                .collect();
            idle.sort_by_key(|&(used_at, _)| used_at);
            idle.truncate(counted().count().saturating_sub(limit));
            for (_, key) in idle {
                slots.remove(&key);
            }
        }
    }
}

impl<T> Slot<T> {
    /// Its key may never be asked for again, as when it names handlers that have gone.
    fn has_ended(&self) -> bool {
        self.is_idle()
            && self.flight.peek(|kept| kept.is_none_or(|(session, _)| !session.is_open()))
                == Some(true)
    }

    fn is_idle(&self) -> bool {
        let is_unused =
            self.flight.peek(|kept| kept.is_none_or(|(session, _)| !session.is_shared()));
        Arc::strong_count(&self.flight) == 1 && is_unused == Some(true)
    }
}
