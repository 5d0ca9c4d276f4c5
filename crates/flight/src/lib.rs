//! Single flight: callers that need the same costly value at the same time share one attempt.

use std::{
    hash::Hash,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use lru::LruCache;
use parking_lot::Mutex;

/// A value that is costly to make, such as a connection or a token. Callers that ask at the same
/// time share one attempt, even a failed one. A success is kept for as long as it stays usable.
#[derive(Debug)]
pub struct Flight<V, E> {
    last: tokio::sync::Mutex<Option<Result<V, E>>>,
    attempts: AtomicU64,
}

impl<V: Clone, E: Clone> Flight<V, E> {
    /// The kept value, or else a new one. If this future is dropped, the next caller takes over.
    pub async fn get<F>(
        &self,
        is_usable: impl Fn(&V) -> bool,
        make: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let attempts_before = self.attempts.load(Ordering::Acquire);
        let mut last = self.last.lock().await;
        match &*last {
            Some(Ok(value)) if is_usable(value) => return Ok(value.clone()),
            Some(Err(error)) if self.attempts.load(Ordering::Acquire) > attempts_before => {
                return Err(error.clone());
            }
            _ => *last = None,
        }
        // Boxed, so that the usual case above does not carry this future around.
        let result = Box::pin(make()).await;
        self.attempts.fetch_add(1, Ordering::Release);
        last.insert(result).clone()
    }
}

impl<V, E> Flight<V, E> {
    /// Looks at the kept value, if there is one. `None` means that it is being made or handed out.
    pub fn peek<T>(&self, look: impl FnOnce(Option<&V>) -> T) -> Option<T> {
        Some(look(self.last.try_lock().ok()?.as_ref().and_then(|last| last.as_ref().ok())))
    }
}

impl<V, E> Default for Flight<V, E> {
    fn default() -> Self {
        Self { last: Default::default(), attempts: AtomicU64::new(0) }
    }
}

/// A [`Flight`] for each key. The least recently used one makes room.
#[derive(Debug)]
pub struct Flights<K: Hash + Eq, V, E>(Mutex<LruCache<K, Arc<Flight<V, E>>>>);

impl<K: Hash + Eq, V: Clone, E: Clone> Flights<K, V, E> {
    /// Room for `capacity` keys.
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self(Mutex::new(LruCache::sparse(capacity)))
    }

    /// The value kept for `key` if it is usable, or else a new one, as in [`Flight::get`].
    pub async fn get<F>(
        &self,
        key: K,
        is_usable: impl Fn(&V) -> bool,
        make: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let flight = self.0.lock().get_or_insert(key, Arc::default).clone();
        flight.get(is_usable, make).await
    }

    /// Forgets every value, and returns those that are not being made just now.
    pub fn take_all(&self) -> Vec<V> {
        let mut flights = self.0.lock();
        let flights = std::iter::from_fn(|| flights.pop_lru());
        flights.filter_map(|(_, flight)| flight.last.try_lock().ok()?.take()?.ok()).collect()
    }

    /// Forgets every value.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
