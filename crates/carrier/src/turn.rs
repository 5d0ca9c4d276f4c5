use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::task::JoinHandle;

/// The header that ties the hops of one request together.
pub const CORRELATION_ID: HeaderName = HeaderName::from_static("x-correlation-id");

tokio::task_local! {
    static CURRENT: Turn;
}

/// All the work that one request causes, and the IDs that mark it. An agent's handler runs in
/// one, and each call that it makes carries the turn along.
///
/// A plain `tokio::spawn` leaves the turn behind. Use [`Turn::spawn`].
#[derive(Clone, Debug, Default)]
pub struct Turn {
    /// Shared, so that an ID that one task adopts holds for all of them.
    correlation_id: Arc<OnceLock<HeaderValue>>,
    context_id: Option<Arc<str>>,
    task_id: Option<Arc<str>>,
}

impl Turn {
    /// The turn that this code runs in, or else a new one.
    pub fn current() -> Self {
        CURRENT.try_with(Clone::clone).unwrap_or_default()
    }

    /// The turn of an inbound request with these headers.
    pub fn inbound(headers: &HeaderMap) -> Self {
        let turn = Self::default();
        turn.adopt(headers);
        turn
    }

    /// Runs `work` in this turn.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Like `tokio::spawn`, in the current turn.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(work: F) -> JoinHandle<F::Output> {
        tokio::spawn(Self::current().scope(work))
    }

    /// The ID that came with the request, or else the first that a response offered.
    pub fn correlation_id(&self) -> Option<&str> {
        self.correlation_id.get()?.to_str().ok()
    }

    /// The A2A conversation that the turn belongs to.
    pub fn context_id(&self) -> Option<&str> {
        self.context_id.as_deref()
    }

    /// The A2A task that the turn works on.
    pub fn task_id(&self) -> Option<&str> {
        self.task_id.as_deref()
    }

    /// The same turn, in this conversation.
    #[must_use]
    pub fn with_context_id(self, id: &str) -> Self {
        Self { context_id: Some(id.into()), ..self }
    }

    /// The same turn, on this task.
    #[must_use]
    pub fn with_task_id(self, id: &str) -> Self {
        Self { task_id: Some(id.into()), ..self }
    }

    /// Marks an outbound request as part of this turn.
    pub fn mark(&self, headers: &mut HeaderMap) {
        if let Some(id) = self.correlation_id.get() {
            headers.insert(CORRELATION_ID, id.clone());
        }
    }

    /// Takes the correlation ID in `headers`, unless the turn has one.
    pub fn adopt(&self, headers: &HeaderMap) {
        if let Some(id) = headers.get(CORRELATION_ID).filter(|id| !id.is_empty()) {
            self.correlation_id.get_or_init(|| id.clone());
        }
    }
}
