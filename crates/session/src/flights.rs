use std::{hash::Hash, num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;

type Slot<V> = Arc<tokio::sync::Mutex<Option<Attempt<V>>>>;

/// Values that are costly to make, such as connections. Callers that ask at the same time share
/// one attempt, and a success is kept for as long as it stays usable. A failure is not kept.
pub(crate) struct Flights<K, V>(Mutex<LruCache<K, Slot<V>>>);

struct Attempt<V> {
    ended_at: Instant,
    result: Result<V, Error>,
}

impl<K: Hash + Eq, V: Clone> Flights<K, V> {
    pub(crate) fn new(capacity: NonZeroUsize) -> Self {
        Self(Mutex::new(LruCache::sparse(capacity)))
    }

    pub(crate) async fn get<F>(
        &self,
        key: K,
        is_usable: impl Fn(&V) -> bool,
        make: impl FnOnce() -> F,
    ) -> Result<V, Error>
    where
        F: Future<Output = Result<V, Error>>,
    {
        let asked_at = Instant::now();
        let slot = self.0.lock().get_or_insert(key, Slot::default).clone();
        let mut last = slot.lock().await;
        match last.as_ref() {
            Some(Attempt { result: Ok(value), .. }) if is_usable(value) => return Ok(value.clone()),
            Some(Attempt { result: Err(error), ended_at }) if *ended_at > asked_at => {
                return Err(error.clone());
            }
            _ => *last = None,
        }
        // Boxed, so that the usual case above does not carry this future around.
        let result = Box::pin(make()).await;
        *last = Some(Attempt { ended_at: Instant::now(), result: result.clone() });
        result
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}
