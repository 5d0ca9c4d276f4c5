//! The requests that a service has in progress, so that it can stop without cutting them.

use std::{fmt, sync::Arc, time::Duration};

use meshling_carrier::CallReport;
use meshling_identity::PeerId;
use meshling_runtime::time::{Instant, sleep_until, timeout};
use parking_lot::Mutex;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{Inbound, Served};

pub(super) const LAST_CALL: Duration = Duration::from_secs(5);
/// Time for the last answer to leave, and for a busy caller's next request to be refused, where
/// a closed stream would leave its outcome unknown.
const QUIET: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Workload {
    requests: TaskTracker,
    pub(super) sessions: TaskTracker,
    last_answer: Mutex<Option<Instant>>,
}

/// One request in progress.
pub(super) struct Work {
    served: Arc<Served>,
    report: Option<CallReport>,
    _token: TaskTrackerToken,
}

impl Inbound {
    /// For a call from `caller` that arrived at `since`, and has just been authorized.
    pub(super) fn report(
        &self,
        served: &Served,
        operation: impl fmt::Display,
        caller: PeerId,
        since: Instant,
    ) -> CallReport {
        let call = CallReport::inbound(operation).after_phase("authorize", since.elapsed());
        let mut report = self.metrics.report(call, &served.service);
        report.set_party(caller);
        report
    }
}

impl Served {
    /// With a `report`, it is a call, and not a step that sets one up.
    pub(super) fn begin(self: &Arc<Self>, report: Option<CallReport>) -> Work {
        let _token = self.workload.requests.token();
        Work { served: self.clone(), report, _token }
    }

    /// Waits until it is stopping and has nothing left to do.
    pub(super) async fn drained(self: Arc<Self>) {
        self.stopping.cancelled().await;
        self.workload.requests.close();
        self.workload.requests.wait().await;
        let last_answer = *self.workload.last_answer.lock();
        if let Some(at) = last_answer {
            sleep_until(at + QUIET).await;
        }
    }

    pub(super) async fn wind_down(self: &Arc<Self>) {
        self.stopping.cancel();
        self.workload.sessions.close();
        let ending = futures::future::join(self.clone().drained(), self.workload.sessions.wait());
        timeout(LAST_CALL, ending).await.ok();
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        *self.served.workload.last_answer.lock() = Some(Instant::now());
        if let Some(report) = self.report.take() {
            report.end_as("served");
        }
    }
}
