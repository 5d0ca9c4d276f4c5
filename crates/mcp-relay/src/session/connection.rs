//! A client's endpoint on a transport, with the task that reads for it and closes it.

use std::{sync::Arc, time::Duration};

use meshling_carrier::{CarrierError, Outcome};
use meshling_runtime::{spawn, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{handler::ClientHandler, liveness::Liveness};
use crate::{FramedTransport, endpoint::Endpoint, handlers::ClientSide};

/// For cancellations that are still on their way out.
const LAST_MESSAGES: Duration = Duration::from_millis(500);
/// Longer than a child process takes to be stopped.
const CLOSE_LIMIT: Duration = Duration::from_secs(6);

/// Dropping it closes it in the background.
pub(super) struct Connection {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) handler: Arc<ClientHandler>,
    pub(super) is_http: bool,
    pub(super) liveness: Arc<Liveness>,
    pub(super) closing: CancellationToken,
    /// Set when no more answers can come.
    ended: CancellationToken,
    /// Set when the other side has been told.
    closed: CancellationToken,
}

impl Connection {
    pub(super) fn start(
        mut transport: FramedTransport,
        side: Arc<ClientSide>,
        is_http: bool,
    ) -> Self {
        let closing = side.ended.child_token();
        let handler = Arc::new(ClientHandler::new(side));
        let connection = Self {
            endpoint: Endpoint::new(transport.sender.clone(), handler.clone()),
            handler: handler.clone(),
            is_http,
            liveness: Arc::default(),
            closing: closing.clone(),
            ended: CancellationToken::new(),
            closed: CancellationToken::new(),
        };
        let endpoint = connection.endpoint.clone();
        let closed = connection.closed.clone().drop_guard();
        let ended = connection.ended.clone().drop_guard();
        spawn(async move {
            let _closed = closed;
            let cause = closing.run_until_cancelled(endpoint.read(&mut transport.incoming)).await;
            let closed_here = || CarrierError::new(Outcome::MayHaveRun, "the session was closed");
            endpoint.end(cause.unwrap_or_else(closed_here));
            handler.end();
            drop(ended);
            endpoint.cancel_all();
            endpoint.drain(LAST_MESSAGES).await;
            timeout(CLOSE_LIMIT, endpoint.sender.outgoing.close()).await.ok();
            drop(transport);
        });
        connection
    }

    /// Runs `task` for as long as answers can come.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.closed.cancelled().await;
    }

    /// Why the other side has gone, once that is known.
    pub(super) async fn end_cause(&self) -> Option<CarrierError> {
        self.ended.cancelled().await;
        self.endpoint.end_cause()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
