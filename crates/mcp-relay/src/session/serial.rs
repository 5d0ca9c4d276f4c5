//! Sessions with a server that takes one request at a time on each, and has room for few of them.

use std::{
    any::Any,
    collections::HashMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Session, handler::position_of};
use crate::{
    Error, List, Object,
    endpoint::Tracker,
    message::{CALL, TASK_RESULT},
    result::task_id,
};

/// How long a session is kept for a task that nobody asks about.
const TASK_LIMIT: Duration = Duration::from_mins(15);

/// Lends each session to one request at a time, and closes it soon after its last. One stays open
/// while it has a subscription, or a task whose result has not been fetched. Clones share the sessions.
#[derive(Clone)]
pub struct SerialPool(Arc<Shared>);

struct Shared {
    idle_limit: Duration,
    is_closed: AtomicBool,
    /// The most recently used comes last.
    idle: Mutex<Vec<Kept>>,
    /// Only the session that started a task knows it.
    tasks: Mutex<HashMap<String, Kept>>,
    /// For each of [`List::ANNOUNCED`]. They outlast the sessions, whose ends are no news.
    changed: [watch::Sender<()>; 3],
}

struct Kept {
    session: Session,
    _expiry: AbortOnDropHandle<()>,
}

/// Gives its session back when the last clone of the borrowed handle is dropped.
pub(super) struct Loan {
    pool: Arc<Shared>,
    session: Session,
    /// The server may still be busy with a request that was given up.
    unanswered: AtomicUsize,
    _guard: Box<dyn Any + Send + Sync>,
}

impl SerialPool {
    /// An empty pool, which closes a session that has gone unused for `idle_limit`.
    pub fn new(idle_limit: Duration) -> Self {
        let (is_closed, idle, tasks, changed) = Default::default();
        Self(Arc::new(Shared { idle_limit, is_closed, idle, tasks, changed }))
    }

    /// Lends an idle session, or else the one that `open` gives, until every clone of the result has
    /// been dropped. `guard`, such as a permit that bounds the loans, is dropped after that.
    pub async fn lend<E>(
        &self,
        guard: impl Any + Send + Sync,
        open: impl Future<Output = Result<Session, E>>,
    ) -> Result<Session, E> {
        let session = match self.take_idle() {
            Some(idle) => idle,
            None => open.await.inspect(|new| self.pass_on_changes(new))?,
        };
        let shared = session.0.clone();
        let unanswered = AtomicUsize::new(0);
        let loan = Loan { pool: self.0.clone(), session, unanswered, _guard: Box::new(guard) };
        Ok(Session(shared, Some(Arc::new(loan))))
    }

    /// Marks it as one that its owner should replace. Its sessions end with its last clone or loan.
    pub fn close(&self) {
        self.0.is_closed.store(true, Ordering::Relaxed);
    }

    /// Whether it has not been [closed](Self::close).
    pub fn is_open(&self) -> bool {
        !self.0.is_closed.load(Ordering::Relaxed)
    }

    fn take_idle(&self) -> Option<Session> {
        let mut idle = self.0.idle.lock();
        idle.retain(|kept| kept.session.is_open());
        idle.pop().map(|kept| kept.session)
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
        let owner =
            task.as_ref().and_then(|id| Some(self.pool.tasks.lock().get(id)?.session.clone()));
        let session = owner.as_ref().unwrap_or(&self.session);

        self.unanswered.fetch_add(1, Ordering::Relaxed);
        let answer = session.exchange(method, params, tracker).await;
        self.unanswered.fetch_sub(1, Ordering::Relaxed);

        let started = || answer.as_ref().ok().filter(|_| method == CALL).and_then(task_id);
        match task {
            Some(id) if matches!(method, TASK_RESULT | "tasks/cancel") => {
                self.pool.tasks.lock().remove(&id);
            }
            Some(id) if owner.is_some() => self.pool.keep_for_task(id, session),
            _ => started().into_iter().for_each(|id| self.pool.keep_for_task(id, session)),
        }
        answer
    }

    pub(super) fn watch(&self, list: List) -> watch::Receiver<()> {
        self.pool.changed[position_of(list.notice()).unwrap_or_default()].subscribe()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if *self.unanswered.get_mut() == 0
            && self.session.is_open()
            && let Ok(runtime) = Handle::try_current()
        {
            let expiry =
                expire(Arc::downgrade(&self.pool), self.session.clone(), self.pool.idle_limit);
            let mut idle = self.pool.idle.lock();
            let _expiry = AbortOnDropHandle::new(runtime.spawn(expiry));
            idle.push(Kept { session: self.session.clone(), _expiry });
        }
    }
}

impl Shared {
    fn keep_for_task(self: &Arc<Self>, id: String, session: &Session) {
        let (pool, expired) = (Arc::downgrade(self), id.clone());
        let expiry = tokio::spawn(async move {
            sleep(TASK_LIMIT).await;
            if let Some(pool) = pool.upgrade() {
                pool.tasks.lock().remove(&expired);
            }
        });
        let kept = Kept { session: session.clone(), _expiry: AbortOnDropHandle::new(expiry) };
        self.tasks.lock().insert(id, kept);
    }
}

async fn expire(pool: Weak<Shared>, session: Session, idle_limit: Duration) {
    sleep(idle_limit).await;
    while !session.0.connection.handler.subscriptions.is_empty() {
        sleep(idle_limit).await;
    }
    if let Some(pool) = pool.upgrade() {
        pool.idle.lock().retain(|kept| !Arc::ptr_eq(&kept.session.0, &session.0));
    }
}

impl fmt::Debug for SerialPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerialPool").field("idle", &self.0.idle.lock().len()).finish()
    }
}
