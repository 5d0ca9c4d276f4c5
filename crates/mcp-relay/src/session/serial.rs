//! Sessions with a server that takes one request at a time on each, and has room for few of them.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use meshling_runtime::{AbortOnDropHandle, Handle, spawn, time::sleep};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Session, handler::position_of};
use crate::{
    Error, List, Object,
    endpoint::Tracker,
    message::{CALL, TASK_RESULT},
    result::task_id,
};

/// How long a session is kept for a task that nobody asks about.
const TASK_LIMIT: Duration = Duration::from_mins(15);
/// For a pool and its siblings together, besides those with subscriptions.
const MAX_IDLE: usize = 4;

/// Lends each session to one request at a time, and closes it soon after its last. One stays open
/// while it has a subscription, or a task whose result has not been fetched. Clones share the sessions.
#[derive(Clone)]
pub struct SerialPool(Arc<Shared>);

struct Shared {
    idle_limit: Duration,
    /// Shared with its siblings. The most recently used comes last.
    idle: Arc<Mutex<Vec<Idle>>>,
    /// Each session is marked with the one that was current when it was lent.
    generation: Mutex<Generation>,
    /// Only the session that started a task knows it.
    tasks: Mutex<HashMap<String, Kept>>,
    /// For each of [`List::ANNOUNCED`]. They outlast the sessions, whose ends are no news.
    changed: [watch::Sender<()>; 3],
}

/// One pool's sessions between two resets.
#[derive(Clone, Copy, PartialEq)]
struct Generation(u64);

struct Idle(Generation, Kept);

struct Kept {
    session: Session,
    _expiry: AbortOnDropHandle<()>,
}

/// Gives its session back when the last clone of the borrowed handle is dropped.
pub(super) struct Loan {
    pool: Arc<Shared>,
    generation: Generation,
    session: Session,
    /// The server may still be busy with a request that was given up.
    unanswered: AtomicUsize,
    /// `None` once the session has started a task, which it then serves alone.
    guard: Mutex<Option<Box<dyn Send>>>,
}

impl SerialPool {
    /// An empty pool, which closes a session that has gone unused for `idle_limit`.
    pub fn new(idle_limit: Duration) -> Self {
        Self::with_idle(idle_limit, Arc::default())
    }

    /// An empty pool for other sessions with the same server. Siblings lend each other nothing, but
    /// keep only a few idle sessions between them.
    #[must_use]
    pub fn sibling(&self) -> Self {
        Self::with_idle(self.0.idle_limit, self.0.idle.clone())
    }

    /// Lends an idle session, or else the one that `open` gives, until every clone of the result has
    /// been dropped. `guard`, such as a permit that bounds the loans, is dropped after that, or as
    /// soon as the session has started a task.
    pub async fn lend<E>(
        &self,
        guard: impl Send + 'static,
        open: impl Future<Output = Result<Session, E>>,
    ) -> Result<Session, E> {
        let generation = *self.0.generation.lock();
        let session = match self.take_idle(generation) {
            Some(idle) => idle,
            None => open.await.inspect(|new| self.pass_on_changes(new))?,
        };
        let shared = session.0.clone();
        let unanswered = AtomicUsize::new(0);
        let guard = Mutex::new(Some(Box::new(guard) as _));
        let loan = Loan { pool: self.0.clone(), generation, session, unanswered, guard };
        Ok(Session(shared, Some(Arc::new(loan))))
    }

    /// Lends none of its present sessions again, and tells watchers that every list may have changed.
    /// Calls in flight and tasks go on.
    pub fn reset(&self) {
        self.0.close_idle();
        self.0.changed.iter().for_each(|changed| changed.send_replace(()));
    }

    fn with_idle(idle_limit: Duration, idle: Arc<Mutex<Vec<Idle>>>) -> Self {
        let (tasks, changed) = Default::default();
        Self(Arc::new(Shared {
            idle_limit,
            idle,
            generation: Generation::new().into(),
            tasks,
            changed,
        }))
    }

    fn take_idle(&self, generation: Generation) -> Option<Session> {
        let mut idle = self.0.idle.lock();
        idle.retain(|Idle(_, kept)| kept.session.is_open());
        let newest = idle.iter().rposition(|Idle(its, _)| *its == generation)?;
        Some(idle.remove(newest).1.session)
    }

    fn pass_on_changes(&self, session: &Session) {
        let each =
            List::ANNOUNCED.into_iter().zip(self.0.changed.clone()).map(|(list, changed)| {
                let mut notices = session.watch(list);
                async move {
                    while notices.changed().await.is_ok() {
                        changed.send_replace(());
                    }
                }
            });
        let all = join_all(each);
        session.0.connection.spawn(async { drop(all.await) });
    }
}

impl Loan {
    pub(super) async fn request(
        &self,
        method: &str,
        params: Object,
        tracker: &Arc<Tracker>,
    ) -> Result<Object, Error> {
        let task: Option<String> = params.read("taskId").filter(|_| method.starts_with("tasks/"));
        let owner = |id: String| Some((self.pool.tasks.lock().get(&id)?.session.clone(), id));
        if let Some((owner, id)) = task.and_then(owner) {
            let answer = owner.exchange(method, params, tracker).await;
            match method {
                TASK_RESULT | "tasks/cancel" => drop(self.pool.tasks.lock().remove(&id)),
                _ => self.pool.keep_for_task(id, &owner),
            }
            return answer;
        }

        self.unanswered.fetch_add(1, Ordering::Relaxed);
        let answer = self.session.exchange(method, params, tracker).await;
        self.unanswered.fetch_sub(1, Ordering::Relaxed);
        if let Some(id) = answer.as_ref().ok().filter(|_| method == CALL).and_then(task_id) {
            self.pool.keep_for_task(id, &self.session);
            self.guard.lock().take();
        }
        answer
    }

    pub(super) fn watch(&self, list: List) -> watch::Receiver<()> {
        self.pool.changed[position_of(list.notice()).unwrap_or_default()].subscribe()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let is_free = *self.unanswered.get_mut() == 0 && self.guard.get_mut().is_some();
        if is_free
            && self.session.is_open()
            && let Ok(runtime) = Handle::try_current()
        {
            self.pool.take_back(self.generation, &self.session, &runtime);
        }
    }
}

impl Shared {
    fn take_back(&self, generation: Generation, session: &Session, runtime: &Handle) {
        let mut idle = self.idle.lock();
        if generation != *self.generation.lock() {
            return;
        }
        let is_spare = |Idle(_, kept): &Idle| !kept.session.has_subscriptions();
        if idle.iter().filter(|one| is_spare(one)).count() >= MAX_IDLE
            && let Some(oldest) = idle.iter().position(is_spare)
        {
            idle.remove(oldest);
        }
        let expiry = expire(Arc::downgrade(&self.idle), session.clone(), self.idle_limit);
        let _expiry = AbortOnDropHandle::new(runtime.spawn(expiry));
        idle.push(Idle(generation, Kept { session: session.clone(), _expiry }));
    }

    fn close_idle(&self) {
        let mut idle = self.idle.lock();
        let ended = std::mem::replace(&mut *self.generation.lock(), Generation::new());
        idle.retain(|Idle(its, _)| *its != ended);
    }

    fn keep_for_task(self: &Arc<Self>, id: String, session: &Session) {
        let (pool, expired) = (Arc::downgrade(self), id.clone());
        let expiry = spawn(async move {
            sleep(TASK_LIMIT).await;
            if let Some(pool) = pool.upgrade() {
                pool.tasks.lock().remove(&expired);
            }
        });
        let kept = Kept { session: session.clone(), _expiry: AbortOnDropHandle::new(expiry) };
        self.tasks.lock().insert(id, kept);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close_idle();
    }
}

impl Generation {
    fn new() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Ordering::Relaxed))
    }
}

impl Session {
    fn has_subscriptions(&self) -> bool {
        !self.0.connection.handler.subscriptions.is_empty()
    }
}

async fn expire(idle: Weak<Mutex<Vec<Idle>>>, session: Session, idle_limit: Duration) {
    sleep(idle_limit).await;
    while session.has_subscriptions() {
        sleep(idle_limit).await;
    }
    if let Some(idle) = idle.upgrade() {
        idle.lock().retain(|Idle(_, kept)| !Arc::ptr_eq(&kept.session.0, &session.0));
    }
}

impl fmt::Debug for SerialPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerialPool").finish_non_exhaustive()
    }
}
