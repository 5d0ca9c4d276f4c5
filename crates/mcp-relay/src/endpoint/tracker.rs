use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use meshling_runtime::time::Instant;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::{Object, Origin, Progress, session::Questions};

/// Keeps a limit such as `Duration::MAX` from overflowing the clock.
const LONGEST_LIMIT: Duration = Duration::from_hours(24 * 365);

pub(crate) type OnProgress = Box<dyn Fn(Progress) + Send + Sync>;

/// What a caller knows of its request while it waits.
pub(crate) struct Tracker {
    pub(super) has_left: AtomicBool,
    pub(crate) began_at: Instant,
    /// When it first had a session to be sent on.
    pub(crate) connected_at: OnceLock<Instant>,
    /// Until then, the request may be why the other side is silent.
    pub(crate) busy_until: Instant,
    on_progress: Option<OnProgress>,
    pub(crate) origin: Option<Origin>,
    wants_task: AtomicBool,
    questions: Mutex<Option<Arc<Questions>>>,
    /// What the server has accepted, if the request is a modern subscription.
    pub(crate) acknowledged: SetOnce<Object>,
}

impl Tracker {
    /// For a request that the other side may work on for up to `limit`.
    pub(crate) fn new(limit: Duration, on_progress: Option<OnProgress>) -> Arc<Self> {
        Self::for_origin(limit, on_progress, None)
    }

    pub(crate) fn for_origin(
        limit: Duration,
        on_progress: Option<OnProgress>,
        origin: Option<Origin>,
    ) -> Arc<Self> {
        let busy_until = Instant::now() + limit.min(LONGEST_LIMIT);
        Arc::new(Self {
            has_left: AtomicBool::new(false),
            began_at: Instant::now(),
            connected_at: OnceLock::new(),
            busy_until,
            on_progress,
            origin,
            wants_task: AtomicBool::new(false),
            questions: Mutex::default(),
            acknowledged: SetOnce::new(),
        })
    }

    pub(crate) fn was_sent(&self) -> bool {
        self.has_left.load(Ordering::Acquire)
    }

    /// For a request that was turned away unread, and is about to be tried again.
    pub(crate) fn mark_unsent(&self) {
        self.has_left.store(false, Ordering::Release);
    }

    pub(crate) fn set_wants_task(&self, wants_task: bool) {
        self.wants_task.store(wants_task, Ordering::Relaxed);
    }

    pub(crate) fn watch_questions(&self, of_session: &Arc<Questions>) {
        *self.questions.lock() = Some(of_session.clone());
    }

    /// The last moment at which its server was waiting for a person or a model.
    pub(crate) fn last_asked(&self) -> Option<Instant> {
        self.questions.lock().as_ref()?.last_asked()
    }

    pub(crate) fn wants_task(&self) -> bool {
        self.wants_task.load(Ordering::Relaxed)
    }

    pub(super) fn wants_progress(&self) -> bool {
        self.on_progress.is_some()
    }

    pub(super) fn report(&self, progress: Progress) {
        if let Some(report) = &self.on_progress {
            report(progress);
        }
    }
}
