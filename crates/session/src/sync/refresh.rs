//! Replacing the credential before it ends.

use std::time::Duration;

use meshling_runtime::time::sleep;

use super::{Follower, Readmit, is_retired};
use crate::Error;

/// Only a new token can help, and someone has to put that in place.
const RETIRED_RETRY: Duration = Duration::from_mins(15);
const FIRST_LAPSED_RETRY: Duration = Duration::from_secs(2);
const LAST_LAPSED_RETRY: Duration = Duration::from_mins(5);

impl Follower {
    /// Goes by the time of day, in short steps, because timers stand still while a machine sleeps.
    pub(crate) async fn keep_credential_fresh(&self, routers: &dyn Readmit) {
        let now = || self.member.clock().now();
        loop {
            let credential = self.member.credential();
            let is_current = || self.member.credential().token() == credential.token();
            let mut due = credential.refresh_at(now());
            let mut lapsed_wait = FIRST_LAPSED_RETRY;
            while is_current() {
                let left = due.duration_since(now()).unwrap_or_default();
                if !left.is_zero() {
                    sleep(left.min(self.tuning.upkeep_period())).await;
                    continue;
                }
                let _turn = self.turn.lock().await;
                if is_current() {
                    let failure = self.refresh().await.err();
                    due = now() + self.wait_before_retry(failure.as_ref(), &mut lapsed_wait);
                    routers.readmit().await;
                    self.report(Vec::from_iter(failure));
                }
            }
            routers.readmit().await;
        }
    }

    pub(super) async fn refresh(&self) -> Result<(), Error> {
        let refreshed = self.member.refresh().await.map_err(Error::from);
        self.metrics.lapses(self.has_lapsed().into());
        *self.refresh_failure.lock() =
            refreshed.clone().err().map(|error| (self.trust.own_token(), error));
        refreshed
    }

    fn wait_before_retry(&self, failure: Option<&Error>, lapsed_wait: &mut Duration) -> Duration {
        if failure.is_some_and(is_retired) {
            RETIRED_RETRY
        } else if self.has_lapsed() {
            std::mem::replace(lapsed_wait, LAST_LAPSED_RETRY.min(*lapsed_wait * 2))
        } else {
            self.tuning.upkeep_period()
        }
    }
}
