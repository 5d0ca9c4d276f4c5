//! Keeping a service out of the directory while its backend is down.

use std::{
    sync::{Arc, Once, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use meshling_a2a_http::Backend;
use meshling_runtime::time::{sleep, timeout};

use super::{Inbound, Served};

const PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// Says what is wrong, if anything.
pub(super) type Probe = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(super) fn probe<F>(check: impl Fn() -> F + Send + Sync + 'static) -> Probe
where
    F: Future<Output = Result<(), String>> + Send + 'static,
{
    let late = |_| Err(format!("its probe took over {PATIENCE:?}"));
    Box::new(move || {
        timeout(PATIENCE, check()).map(move |verdict| verdict.unwrap_or_else(late)).boxed()
    })
}

/// A server that lacks `path` is up all the same, but its URL is likely wrong.
pub(super) fn of_backend(backend: Backend, path: &'static str) -> Probe {
    let warned = Arc::new(Once::new());
    probe(move || {
        let (backend, warned) = (backend.clone(), warned.clone());
        async move {
            match backend.probe(path).await.map_err(|error| error.to_string())?.as_u16() {
                status @ (500 | 502..=504) => return Err(format!("{path} has status {status}")),
                404 => {
                    warned.call_once(|| tracing::warn!("the backend has no {path}; check its URL"))
                }
                _ => {}
            }
            Ok(())
        }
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
                tracing::warn!(%service, reason, "the backend is down")
            }
        }
        has_changed
    }
}

impl Inbound {
    pub(super) fn watch_health(self: &Arc<Self>, served: Arc<Served>) {
        let inbound = self.clone();
        self.host.spawn(async move {
            let watching = async {
                while served.probe.is_some() {
                    sleep(inbound.tuning.probe_period.max(SHORTEST_PERIOD)).await;
                    if served.check_health().await {
                        inbound.announcer.ask();
                    }
                }
            };
            served.stopping.run_until_cancelled(watching).await;
        });
    }
}
