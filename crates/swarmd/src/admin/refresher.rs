use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use meshling_carrier::BoxError;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const LIMIT: Duration = Duration::from_mins(10);

type Handler = Box<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;
type Run = Shared<BoxFuture<'static, bool>>;

/// Runs a handler once at a time. A run that has begun may have missed a later change, so those
/// who ask during it wait for the next.
pub(super) struct Refresher {
    handler: Handler,
    running: tokio::sync::Mutex<()>,
    next: Mutex<Option<Run>>,
}

impl Refresher {
    pub(super) fn new(handler: Handler) -> Arc<Self> {
        Arc::new(Self { handler, running: Default::default(), next: Mutex::default() })
    }

    /// The run goes on even if nobody waits to hear whether it succeeded.
    pub(super) fn run(self: &Arc<Self>) -> Run {
        let start = || {
            tokio::spawn(self.clone().take_turn())
                .map(|ended| ended.unwrap_or(false))
                .boxed()
                .shared()
        };
        self.next.lock().get_or_insert_with(start).clone()
    }

    pub(super) fn run_after(self: &Arc<Self>, delay: Duration) {
        let refresher = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(delay).await;
            drop(refresher.upgrade().as_ref().map(Self::run));
        });
    }

    async fn take_turn(self: Arc<Self>) -> bool {
        let _running = self.running.lock().await;
        self.next.lock().take();
        let error = match timeout(LIMIT, AssertUnwindSafe((self.handler)()).catch_unwind()).await {
            Ok(Ok(Ok(()))) => return true,
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => "the handler panicked".into(),
            Err(_) => format!("it took over {LIMIT:?}").into(),
        };
        tracing::warn!(%error, "a refresh failed");
        false
    }
}
