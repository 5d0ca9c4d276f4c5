//! Watching requests at the transport, the one place that knows whether a request left, and
//! that sees progress in the order sent.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use meshling_carrier::Turn;
use rmcp::{
    RoleClient,
    model::{GetExtensions, GetMeta, JsonRpcMessage, ProgressToken, ServerNotification},
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::Transport,
};

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Progress;

pub(crate) type OnProgress = Box<dyn Fn(Progress) + Send + Sync>;

/// Travels with a request, in its extensions.
pub(crate) struct Tracker {
    /// The caller's, since rmcp sends from a task of its own.
    pub(crate) turn: Turn,
    queued: AtomicBool,
    sent: AtomicBool,
    on_progress: Option<OnProgress>,
}

impl Tracker {
    pub(crate) fn new(on_progress: Option<OnProgress>) -> Arc<Self> {
        let (queued, sent) = Default::default();
        Arc::new(Self { turn: Turn::current(), queued, sent, on_progress })
    }

    /// From here on the request may leave, even if nobody waits for it any more.
    pub(crate) fn queue(&self) {
        self.queued.store(true, Ordering::Release);
    }

    pub(crate) fn was_queued(&self) -> bool {
        self.queued.load(Ordering::Acquire)
    }

    pub(crate) fn was_sent(&self) -> bool {
        self.sent.load(Ordering::Acquire)
    }
}

pub(crate) struct Tracked<T> {
    transport: T,
    listening: HashMap<ProgressToken, Weak<Tracker>>,
    pub(crate) tools_changed: watch::Sender<()>,
    ended: CancellationToken,
    _dropped: DropGuard,
}

impl<T> Tracked<T> {
    /// Sets `ended` the moment that the peer's messages end, well before rmcp has wound down and
    /// `dropped` is set.
    pub(crate) fn new(transport: T, ended: CancellationToken, dropped: CancellationToken) -> Self {
        Self {
            transport,
            listening: HashMap::new(),
            tools_changed: watch::Sender::default(),
            ended,
            _dropped: dropped.drop_guard(),
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tracked<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let mut turn = Turn::current();
        if let JsonRpcMessage::Request(call) = &message
            && let Some(tracker) = call.request.extensions().get::<Arc<Tracker>>()
        {
            turn = tracker.turn.clone();
            tracker.sent.store(true, Ordering::Release);
            if tracker.on_progress.is_some() {
                self.listening.retain(|_, tracker| tracker.strong_count() > 0);
                let token = call.request.get_meta().get_progress_token();
                self.listening.extend(token.map(|token| (token, Arc::downgrade(tracker))));
            }
        }
        turn.scope(self.transport.send(message))
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        let message = self.transport.receive().await;
        if message.is_none() {
            self.ended.cancel();
        }
        if let Some(JsonRpcMessage::Notification(notice)) = &message
            && matches!(notice.notification, ServerNotification::ToolListChangedNotification(_))
        {
            self.tools_changed.send_replace(());
        }
        if let Some(JsonRpcMessage::Notification(notice)) = &message
            && let ServerNotification::ProgressNotification(progress) = &notice.notification
            && let Some(tracker) =
                self.listening.get(&progress.params.progress_token).and_then(Weak::upgrade)
            && let Some(report) = &tracker.on_progress
        {
            let params = &progress.params;
            report(Progress {
                done: params.progress,
                total: params.total,
                message: params.message.clone(),
            });
        }
        message
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
