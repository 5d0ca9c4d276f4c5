use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Handlers, Json, LogLevel, Object, Progress,
    message::{Message, PROGRESS},
    transport::Sender,
};

const KEPT_REPORTS: usize = 256;

/// A request that a [`Server`](crate::server::Server) is answering, on whose behalf another request
/// is [made](crate::Call::on_behalf_of). It is a cheap clone.
#[derive(Clone)]
pub struct Origin(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) handlers: Handlers,
    /// `None` for a request of an older revision.
    pub(crate) modern: Option<Modern>,
    /// How an older client asks for a task.
    pub(crate) task: Option<Json>,
    pub(crate) round: Mutex<Round>,
}

pub(crate) enum Round {
    Open(Reply),
    /// Its client is answering questions, and will get this progress with its next request.
    Between(Vec<Progress>),
}

/// What a modern request says that only a modern server can use.
pub(crate) struct Modern {
    pub(crate) capabilities: Object,
    /// `inputResponses` and `requestState`, if it continues a server's own round.
    pub(crate) continuation: Object,
}

/// Where the messages that belong with a request go, and which ones it wants.
#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) route: Sender,
    pub(crate) progress_token: Option<Json>,
    pub(crate) log_level: Option<LogLevel>,
}

impl Origin {
    pub(crate) fn modern(&self) -> Option<&Modern> {
        self.0.modern.as_ref()
    }

    /// `None` while its client is answering a round of input.
    pub(crate) fn reply(&self) -> Option<Reply> {
        match &*self.0.round.lock() {
            Round::Open(reply) => Some(reply.clone()),
            Round::Between(_) => None,
        }
    }

    pub(crate) async fn report(&self, progress: Progress) {
        let reply = match &mut *self.0.round.lock() {
            Round::Open(reply) => reply.clone(),
            Round::Between(kept) => {
                return kept.extend((kept.len() < KEPT_REPORTS).then_some(progress));
            }
        };
        reply.report(progress).await;
    }

    pub(crate) fn end_round(&self) {
        *self.0.round.lock() = Round::Between(Vec::new());
    }

    /// Sends the progress that has been kept, before any that is newer.
    pub(crate) async fn begin_round(&self, reply: Reply) {
        loop {
            let kept = match &mut *self.0.round.lock() {
                Round::Between(kept) if !kept.is_empty() => std::mem::take(kept),
                round => return *round = Round::Open(reply),
            };
            for progress in kept {
                reply.report(progress).await;
            }
        }
    }

    pub(crate) async fn tell(&self, notification: &Message) {
        if let Some(side) = self.0.handlers.side() {
            side.tell(notification, Some(self)).await;
        }
    }
}

impl Reply {
    async fn report(&self, progress: Progress) {
        if let Some(token) = self.progress_token.clone() {
            self.route.send(&Message::notification(PROGRESS, progress.to_params(token))).await.ok();
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin").finish_non_exhaustive()
    }
}
