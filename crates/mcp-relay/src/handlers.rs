//! What a client does when a server asks or tells it something.

mod builder;
mod log;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::future::BoxFuture;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::{
    builder::{HandlersBuilder, Root},
    log::{LogLevel, LogMessage},
};
use crate::{
    Elicitor, Object, Origin,
    elicitation::{self, declined},
    message::{Answer, ELICIT, LIST_ROOTS, Message, RpcError, SAMPLE},
};

/// Who answers a server's questions, and hears its log messages. It is a cheap clone.
///
/// A client [with handlers](crate::Client::with_handlers) has sessions of its own, so no other
/// caller's questions reach them. Those sessions end when the last clone is dropped. The default
/// stands for no handlers, and for the sessions that all such clients share.
#[derive(Clone, Default)]
pub struct Handlers(Option<Arc<Owner>>);

/// Tells one set of [`Handlers`] from every other, without keeping it alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HandlersId(u64);

struct Owner {
    side: Arc<ClientSide>,
    _ends_sessions: DropGuard,
}

/// The part of [`Handlers`] that their sessions hold.
#[derive(Clone)]
pub(crate) struct ClientSide {
    id: HandlersId,
    pub(crate) responder: Arc<dyn Responder>,
    pub(crate) capabilities: Object,
    /// Which kind of revision to use with a server that knows both, if it matters.
    pub(crate) prefers_modern: Option<bool>,
    pub(crate) log_level: watch::Sender<Option<LogLevel>>,
    pub(crate) roots_changed: watch::Sender<()>,
    pub(crate) ended: CancellationToken,
}

pub(crate) trait Responder: Send + Sync + 'static {
    /// It is given only the kinds of question that it has declared, and those that MCP does not define.
    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer>;

    /// `cause` is the request that the notification is known to belong to.
    fn tell<'a>(
        &'a self,
        notification: &'a Message,
        cause: Option<&'a Origin>,
    ) -> BoxFuture<'a, ()>;

    fn set_roots(&self, _roots: Vec<Root>) {}
}

impl Handlers {
    /// Handlers that answer nothing yet.
    pub fn builder() -> HandlersBuilder {
        HandlersBuilder::default()
    }

    /// No handlers, as the default is.
    pub fn none() -> &'static Self {
        static NONE: Handlers = Handlers(None);
        &NONE
    }

    /// Replaces the [roots](HandlersBuilder::roots), and tells each server that they have changed.
    pub fn set_roots(&self, roots: impl IntoIterator<Item = Root>) {
        if let Some(side) = self.side() {
            side.responder.set_roots(roots.into_iter().collect());
            side.roots_changed.send_replace(());
        }
    }

    /// Asks each server for its log messages from `level` up.
    pub fn set_log_level(&self, level: LogLevel) {
        if let Some(side) = self.side() {
            side.log_level.send_replace(Some(level));
        }
    }

    /// What a [`Carrier`](crate::Carrier) keeps their sessions under.
    pub fn id(&self) -> HandlersId {
        self.side().map(|side| side.id).unwrap_or_default()
    }

    pub(crate) fn new(side: Arc<ClientSide>) -> Self {
        Self(Some(Arc::new(Owner { _ends_sessions: side.ended.clone().drop_guard(), side })))
    }

    pub(crate) fn side(&self) -> Option<&Arc<ClientSide>> {
        self.0.as_ref().map(|owner| &owner.side)
    }
}

impl ClientSide {
    pub(crate) fn new(
        responder: Arc<dyn Responder>,
        capabilities: Object,
        prefers_modern: Option<bool>,
    ) -> Arc<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: HandlersId(LAST_ID.fetch_add(1, Ordering::Relaxed) + 1),
            responder,
            capabilities,
            prefers_modern,
            log_level: watch::Sender::default(),
            roots_changed: watch::Sender::default(),
            ended: CancellationToken::new(),
        })
    }

    /// The same, except that `elicitor` fills in the forms.
    pub(crate) fn with_forms(&self, elicitor: Elicitor) -> Arc<Self> {
        let modes = Object::new().with("form", Object::new());
        Arc::new(Self {
            responder: Arc::new(WithForms { elicitor, others: self.responder.clone() }),
            capabilities: self.capabilities.clone().with("elicitation", modes),
            ..self.clone()
        })
    }

    pub(crate) fn declares(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|declared| !declared.is_null())
    }

    pub(crate) fn opens_urls(&self) -> bool {
        self.capabilities.object("elicitation").is_some_and(|modes| modes.get("url").is_some())
    }

    /// An older client that has set no level expects every log message, but a modern server sends
    /// none unless it is asked to.
    pub(crate) fn level_for_modern_server(&self) -> Option<LogLevel> {
        self.log_level.borrow().or((self.prefers_modern == Some(false)).then_some(LogLevel::Debug))
    }

    /// Answers a server's request, or one of the `inputRequests` in its result.
    pub(crate) async fn answer(&self, method: &str, params: Object) -> Answer {
        match method {
            // Some servers ask without looking at our capabilities, and fail on an error.
            LIST_ROOTS if !self.declares("roots") => Ok(Object::new().with("roots", json!([]))),
            ELICIT if !self.declares("elicitation") => Ok(declined()),
            SAMPLE if !self.declares("sampling") => Err(RpcError::method_not_found(method)),
            _ => self.responder.ask(method, params).await,
        }
    }

    /// Passes on a server's notification, unless it is a log message below the level that is wanted.
    pub(crate) async fn tell(&self, notification: &Message, cause: Option<&Origin>) {
        let level = LogMessage::read(notification).map(|message| message.level);
        if level.is_none() || level >= *self.log_level.borrow() {
            self.responder.tell(notification, cause).await;
        }
    }
}

struct WithForms {
    elicitor: Elicitor,
    others: Arc<dyn Responder>,
}

impl Responder for WithForms {
    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer> {
        match method {
            ELICIT => {
                Box::pin(async move { Ok(elicitation::answer(&self.elicitor, &params).await) })
            }
            _ => self.others.ask(method, params),
        }
    }

    fn tell<'a>(
        &'a self,
        notification: &'a Message,
        cause: Option<&'a Origin>,
    ) -> BoxFuture<'a, ()> {
        self.others.tell(notification, cause)
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handlers").field(&self.side()).finish()
    }
}

impl fmt::Debug for ClientSide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.capabilities.members().map(|(name, _)| name)).finish()
    }
}
