use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use crate::{Handlers, Json, LogLevel, Object, message::Message, transport::Sender};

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
    /// It changes with each round of input.
    pub(crate) reply: Mutex<Option<Reply>>,
}

/// What a modern request says that only a modern server can use.
pub(crate) struct Modern {
    pub(crate) capabilities: Object,
    /// `inputResponses` and `requestState`, if it continues a server's own round.
    pub(crate) round: Object,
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
        self.0.reply.lock().clone()
    }

    pub(crate) async fn tell(&self, notification: &Message) {
        if let Some(side) = self.0.handlers.side() {
            side.tell(notification, Some(self)).await;
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin").finish_non_exhaustive()
    }
}
