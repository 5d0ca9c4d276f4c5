//! All that decides how an agent runs its tasks.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use meshling_carrier::{Direct, Http};

use super::{Answer, Job};
use crate::{BoxError, MAX_MESSAGE, MemoryStore, store::SharedStore};

pub(super) type Handler =
    Arc<dyn Fn(Job) -> BoxFuture<'static, Result<Answer, BoxError>> + Send + Sync>;

/// An agent's limits. Change some of the defaults, and give them to
/// [`with_limits`](crate::Agent::with_limits).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How many tasks run at once. The default is 4,096.
    pub running: usize,
    /// How many of those one [`Requester`](crate::Requester) may have. The default is 1,024.
    /// Once any has called, requests with none must leave that many free, but get as many themselves.
    pub running_per_caller: usize,
    /// The size of a task's JSON, in which a file takes a third more than its own. The default is
    /// 4 MiB. A request may have twice this.
    pub task_bytes: usize,
    /// How long closing waits for running tasks. The default is 20 s.
    pub drain: Duration,
    /// How long a task outlives its owner before another replica steps in. The default is 15 s,
    /// and the least is 100 ms.
    pub lease: Duration,
    /// How long a task is kept after it has ended. The default is 7 days.
    pub retention: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            running: 4096,
            running_per_caller: 1024,
            // It leaves room for 0.3's longer spelling in an answer that a client will still read.
            task_bytes: MAX_MESSAGE / 2,
            drain: Duration::from_secs(20),
            lease: Duration::from_secs(15),
            retention: Duration::from_hours(7 * 24),
        }
    }
}

impl Limits {
    /// With each time in a range that clocks can count in.
    pub(super) fn clamped(self) -> Self {
        const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
        Self {
            drain: self.drain.min(CENTURY),
            lease: self.lease.clamp(Duration::from_millis(100), CENTURY),
            retention: self.retention.min(CENTURY),
            ..self
        }
    }

    pub(super) fn request_bytes(&self) -> usize {
        self.task_bytes.saturating_mul(2).max(MAX_MESSAGE)
    }
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) handler: Handler,
    pub(super) resume: Option<Handler>,
    pub(super) store: Arc<dyn SharedStore>,
    pub(super) store_kind: StoreKind,
    pub(super) push: Option<Push>,
    pub(super) limits: Limits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StoreKind {
    /// Its tasks end with this process.
    Memory,
    /// A user's two methods, with no journal and no list.
    Exclusive,
    Shared,
}

/// How notifications travel.
#[derive(Clone)]
pub(crate) struct Push {
    pub(super) carrier: Http,
    pub(super) is_public_only: bool,
}

impl Push {
    pub(super) fn public_only() -> Self {
        Self { carrier: Http::new(Direct::public_only()), is_public_only: true }
    }
}

impl Settings {
    pub(super) fn new(handler: Handler) -> Self {
        Self {
            handler,
            resume: None,
            store: Arc::new(MemoryStore::default()),
            store_kind: StoreKind::Memory,
            push: None,
            limits: Limits::default(),
        }
    }
}

pub(super) fn boxed<H, F, A>(handler: H) -> Handler
where
    H: FnOnce(Job) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<A, BoxError>> + Send + 'static,
    A: Into<Answer>,
{
    Arc::new(move |job| {
        let handler = handler.clone();
        async move { handler(job).await.map(Into::into) }.boxed()
    })
}
