//! Keeping a service out of the directory while its backend is down.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{sleep, timeout};

use super::Served;
use crate::node::Node;

const PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// Says what is wrong, if anything.
pub(super) type Probe = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(super) fn probe<F>(is_up: impl Fn() -> F + Send + Sync + 'static) -> Probe
where
    F: Future<Output = bool> + Send + 'static,
{
    Box::new(move || {
        let verdict = timeout(PATIENCE, is_up()).map(|answer| match answer {
            Ok(true) => Ok(()),
            Ok(false) => Err("it failed its probe".into()),
            Err(_) => Err(format!("its probe took over {PATIENCE:?}")),
        });
        verdict.boxed()
    })
}

impl Served {
    /// Returns whether the verdict has changed.
    pub(super) async fn check_health(&self) -> bool {
        let Some(probe) = &self.probe else { return false };
        let (verdict, service) = (probe().await, &self.service);
        let has_changed = self.is_up.swap(verdict.is_ok(), Ordering::Relaxed) != verdict.is_ok();
        match verdict {
            _ if !has_changed => {}
            Ok(()) => tracing::info!(%service, "the backend is up again"),
            Err(reason) => {
                tracing::warn!(%service, reason, "not announced until its backend is up")
            }
        }
        has_changed
    }
}

impl Node {
    pub(super) fn watch_health(self: &Arc<Self>, served: Arc<Served>) {
        let node = self.clone();
        self.host.spawn(async move {
            let watching = async {
                while served.probe.is_some() {
                    sleep(node.tuning.probe_period.max(SHORTEST_PERIOD)).await;
                    if served.check_health().await {
                        node.announcer.ask();
                    }
                }
            };
            served.stopping.run_until_cancelled(watching).await;
        });
    }
}
