use std::fmt;

use super::LazyPeer;
use crate::{Invocation, Object, Origin, endpoint, revision::META_PREFIX};

/// A client's request.
pub struct Request {
    pub(super) inbound: endpoint::Request,
    pub(super) meta: Object,
    pub(super) origin: Origin,
    pub(super) peer: LazyPeer,
}

impl Request {
    /// Such as `tools/call`.
    pub fn method(&self) -> &str {
        &self.inbound.method
    }

    /// Its parameters, as the client wrote them.
    pub fn params(&self) -> &Object {
        &self.inbound.params
    }

    /// The parameters that mean the same to another server. The rest is about this conversation:
    /// the revision, the progress token, the trace, and the state of a task or of a round of input.
    pub fn portable_params(&self) -> Object {
        let mut params = self.params().clone();
        params.retain(|name, _| !matches!(name, "task" | "inputResponses" | "requestState"));
        params.remove("_meta");
        let mut meta = self.meta.clone();
        meta.retain(|name, _| {
            !name.starts_with(META_PREFIX)
                && !matches!(name, "progressToken" | "traceparent" | "tracestate")
        });
        if meta.is_empty() { params } else { params.with("_meta", meta) }
    }

    /// For the requests that are made on its behalf. An [`Invocation`] has it too.
    pub fn origin(&self) -> Origin {
        self.origin.clone()
    }

    /// The most bytes that the answer may have.
    pub fn message_limit(&self) -> usize {
        self.inbound.route.limit
    }

    /// Runs `work` in the request's trace. Its progress goes out in order and before this returns.
    pub async fn invoke<F: Future>(&self, work: impl FnOnce(Invocation) -> F) -> F::Output {
        let mut invocation = Invocation::default().with(self.peer.clone()).with(self.origin());
        if let Some(head) = &self.inbound.head {
            invocation = invocation.with(::http::request::Parts::clone(head));
        }
        let wants_progress = self.meta.get("progressToken").is_some_and(|token| !token.is_null());
        let notify = wants_progress.then_some(|progress| self.origin.report(progress));
        self.inbound.turn(&self.meta).scope(invocation.run(work, notify)).await
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method()).finish_non_exhaustive()
    }
}
