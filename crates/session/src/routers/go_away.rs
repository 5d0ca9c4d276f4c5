//! A router's notice that it will no longer hold this member.

use std::{sync::Arc, time::Duration};

use meshling_host::{Connection, Stream};
use meshling_runtime::time::{Instant, sleep, timeout};
use meshling_wire::{frame, names::GO_AWAY_PROTOCOL, pb::RouterGoAway};

use super::Routers;

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The router closes the connection after 5 s. This is for one that forgets to.
const LAST_CALL: Duration = Duration::from_secs(15);

impl Routers {
    pub(super) fn serve_go_aways(self: &Arc<Self>) {
        let routers = self.clone();
        self.host.handle(GO_AWAY_PROTOCOL, move |connection, stream| {
            routers.clone().leave_router(connection, stream)
        });
    }

    /// The connection stays open, so that calls in flight can finish.
    async fn leave_router(self: Arc<Self>, connection: Connection, mut stream: Stream) {
        let router = connection.peer();
        if !self.state.lock().plan.holds(router) {
            return;
        }
        let Ok(Ok(notice)) = timeout(READ_TIMEOUT, frame::read::<RouterGoAway>(&mut stream)).await
        else {
            return;
        };
        let reason = notice.reason().as_str_name();
        tracing::info!(%router, reason, "a router sent this member away");
        self.status.update(|status| *status.go_aways.entry(reason).or_default() += 1);

        let retry_after = notice.retry_after.and_then(|wait| Duration::try_from(wait).ok());
        self.change(|state| {
            state.admitted.remove(&router);
            state.plan.sent_away(router, retry_after, Instant::now());
        });
        self.admissions.clear();
        self.host.retire_circuits(router);
        stream.finish().await;
        tokio::select! {
            () = connection.closed() => {}
            () = sleep(LAST_CALL) => connection.close(),
        }
    }
}
