//! Watching requests at the transport, the one place that knows whether a request left, and
//! that sees progress in the order sent.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use rmcp::{
    RoleClient,
    model::{GetExtensions, GetMeta, JsonRpcMessage, ProgressToken, ServerNotification},
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::Transport,
};

use crate::Progress;

pub(crate) type OnProgress = Box<dyn Fn(Progress) + Send + Sync>;

/// Travels with a request, in its extensions.
#[derive(Default)]
pub(crate) struct Tracker {
    sent: AtomicBool,
    on_progress: Option<OnProgress>,
}

impl Tracker {
    pub(crate) fn new(on_progress: Option<OnProgress>) -> Arc<Self> {
        Arc::new(Self { sent: AtomicBool::new(false), on_progress })
    }

    pub(crate) fn was_sent(&self) -> bool {
        self.sent.load(Ordering::Acquire)
    }
}

pub(crate) struct Tracked<T> {
    transport: T,
    listening: HashMap<ProgressToken, Weak<Tracker>>,
    ended: Arc<AtomicBool>,
}

impl<T> Tracked<T> {
    /// Sets `ended` the moment that the peer's messages end, well before rmcp has wound down.
    pub(crate) fn new(transport: T, ended: Arc<AtomicBool>) -> Self {
        Self { transport, listening: HashMap::new(), ended }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tracked<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(call) = &message
            && let Some(tracker) = call.request.extensions().get::<Arc<Tracker>>()
        {
            tracker.sent.store(true, Ordering::Release);
            if tracker.on_progress.is_some() {
                self.listening.retain(|_, tracker| tracker.strong_count() > 0);
                let token = call.request.get_meta().get_progress_token();
                self.listening.extend(token.map(|token| (token, Arc::downgrade(tracker))));
            }
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        let message = self.transport.receive().await;
        if message.is_none() {
            self.ended.store(true, Ordering::Release);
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
