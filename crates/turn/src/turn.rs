use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue};
use meshling_runtime::{JoinHandle, spawn};

use crate::trace::Trace;

const TRACE_PARENT: &str = "traceparent";
const TRACE_STATE: &str = "tracestate";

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
    pub(crate) trace: Option<Trace>,
}

impl Turn {
    /// The turn that this code runs in, or else a new one.
    pub fn current() -> Self {
        CURRENT.try_with(Clone::clone).unwrap_or_default()
    }

    /// The turn of an inbound request with these headers. It is in their W3C trace, or in a new one.
    pub fn inbound(headers: &HeaderMap) -> Self {
        let mut turn = Self::default().continuing(headers);
        turn.trace.get_or_insert_with(Trace::mint);
        turn
    }

    /// Joins the trace that `headers` name, if any, and [adopts](Self::adopt) their correlation ID.
    #[must_use]
    pub fn continuing(self, headers: &HeaderMap) -> Self {
        self.adopt(headers);
        self.with_trace(|name| headers.get(name)?.to_str().ok())
    }

    /// Joins a trace that did not come in headers. `field` is asked for `traceparent` and
    /// `tracestate`. If the first is missing or not valid, the turn keeps the trace that it has.
    #[must_use]
    pub fn with_trace<'a>(self, field: impl Fn(&str) -> Option<&'a str>) -> Self {
        let trace = field(TRACE_PARENT).and_then(|parent| Trace::parse(parent, field(TRACE_STATE)));
        Self { trace: trace.or(self.trace), ..self }
    }

    /// The ID of its W3C trace, in hex.
    pub fn trace_id(&self) -> Option<String> {
        self.trace.as_ref().map(|trace| format!("{:032x}", trace.id))
    }

    /// The `traceparent` and `tracestate` of its calls, for a protocol that has no headers.
    pub fn trace_fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.trace.iter().flat_map(|trace| {
            let state = trace.state.as_ref().map(|state| (TRACE_STATE, state.to_string()));
            std::iter::once((TRACE_PARENT, trace.parent())).chain(state)
        })
    }

    /// Runs `work` in this turn.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Like `tokio::spawn`, in the current turn.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(work: F) -> JoinHandle<F::Output> {
        spawn(Self::current().scope(work))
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

    /// Puts the turn in an A2A conversation.
    #[must_use]
    pub fn with_context_id(self, id: &str) -> Self {
        Self { context_id: Some(id.into()), ..self }
    }

    /// Puts the turn on an A2A task.
    #[must_use]
    pub fn with_task_id(self, id: &str) -> Self {
        Self { task_id: Some(id.into()), ..self }
    }

    /// Puts an outbound request in this turn's trace, unless it names one already.
    pub fn mark_trace(&self, headers: &mut HeaderMap) {
        if !headers.contains_key(TRACE_PARENT) {
            let header = |(name, value): (_, String)| {
                Some((HeaderName::from_static(name), value.try_into().ok()?))
            };
            headers.extend(self.trace_fields().filter_map(header));
        }
    }

    /// Marks an outbound request with this turn's trace and its correlation ID.
    pub fn mark(&self, headers: &mut HeaderMap) {
        self.mark_trace(headers);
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
