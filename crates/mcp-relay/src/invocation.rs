use std::{
    any::{Any, TypeId},
    fmt,
    pin::pin,
    sync::Arc,
};

use http::{HeaderMap, request::Parts};
use meshling_carrier::{Step, Turn};
use rmcp::{
    ErrorData, Peer, RoleServer,
    model::{Extensions, ProgressNotificationParam},
    service::RequestContext,
};
use tokio::sync::mpsc;

use crate::{Progress, server::LazyPeer};

const UNSENT_REPORTS: usize = 256;

/// One call of a tool, as the tool sees it.
#[derive(Clone, Default)]
pub struct Invocation {
    pub(crate) extensions: Extensions,
    on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Invocation {
    /// What is known of the call: whatever its [`Gate`](crate::Gate) has added, such as a verified
    /// caller, and over MCP the client's [`Peer`](rmcp::Peer).
    pub fn get<T: Send + Sync + 'static>(&self) -> Option<&T> {
        // It takes a task to keep a peer, so one is made only for a tool that asks.
        if TypeId::of::<T>() == TypeId::of::<Peer<RoleServer>>()
            && let Some(peer) = self.extensions.get::<LazyPeer>()
        {
            return (peer.get() as &dyn Any).downcast_ref();
        }
        self.extensions.get()
    }

    /// Tells the caller how far the tool has got, if it wants to know.
    pub fn report(&self, progress: Progress) {
        self.on_progress.as_ref().inspect(|report| report(progress));
    }

    /// Whether the caller wants to know.
    pub fn wants_progress(&self) -> bool {
        self.on_progress.is_some()
    }

    /// Adds something for the tool to find with [`get`](Self::get).
    #[must_use]
    pub fn with(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
        self.extensions.insert(value);
        self
    }

    /// Sends the call's progress to `report`, which must not block.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(report)), ..self }
    }

    /// Runs `work` for an rmcp handler. Its progress goes out in order and before this returns,
    /// and it is dropped if the caller cancels.
    pub async fn answer<F: Future>(
        context: RequestContext<RoleServer>,
        work: impl FnOnce(Self) -> F,
    ) -> Result<F::Output, ErrorData> {
        let turn = turn_of(&context);
        let RequestContext { ct, meta, extensions, peer, .. } = context;
        let invocation = Self { extensions, on_progress: None }.with(peer.clone());
        let notify = meta.get_progress_token().map(|token| {
            move |progress: Progress| {
                let mut notice = ProgressNotificationParam::new(token.clone(), progress.done);
                notice.total = progress.total;
                notice.message = progress.message;
                let peer = peer.clone();
                async move { drop(peer.notify_progress(notice).await) }
            }
        });
        let output = ct.run_until_cancelled(turn.scope(invocation.run(work, notify))).await;
        output.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))
    }

    /// Runs `work`, and gives each of its reports to `notify`, in order and before this returns.
    pub(crate) async fn run<F: Future, Sent: Future<Output = ()>>(
        self,
        work: impl FnOnce(Self) -> F,
        notify: Option<impl Fn(Progress) -> Sent>,
    ) -> F::Output {
        let working = async move {
            let Some(notify) = notify else { return work(self).await };
            let (reporter, mut reports) = mpsc::channel(UNSENT_REPORTS);
            let mut work = pin!(work(self.on_progress(move |step| drop(reporter.try_send(step)))));
            let output = loop {
                tokio::select! {
                    output = &mut work => break output,
                    Some(progress) = reports.recv() => notify(progress).await,
                }
            };
            while let Ok(progress) = reports.try_recv() {
                notify(progress).await;
            }
            output
        };
        Step::Invocation("").run(working).await
    }
}

/// A trace in the request's `_meta` comes before one in its headers.
pub(crate) fn turn_of(context: &RequestContext<RoleServer>) -> Turn {
    let none = HeaderMap::new();
    let headers = context.extensions.get::<Parts>().map_or(&none, |request| &request.headers);
    Turn::inbound(headers).with_trace(|name| context.meta.get(name)?.as_str())
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation").finish_non_exhaustive()
    }
}
