//! What can be set on a client.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::{HeaderName, HeaderValue};
use meshling_carrier::CarrierError;

use super::{Client, ClientGroup};
use crate::{AgentCard, ArtifactUpdate, Interface, PushConfig, Task, TrustedKeys};

impl Client {
    /// For an agent whose card cannot be taken at its word, as behind a gateway: `choose` picks
    /// the interface, or returns `None` to leave that to the client. Either way the other version
    /// of A2A is never tried, since a gateway may pass on a "method not found" after work was done.
    #[must_use]
    pub fn with_interface(self, choose: fn(&AgentCard) -> Option<Interface>) -> Self {
        Self { choose_interface: Some(choose), endpoint: Arc::default(), ..self }
    }

    /// For an agent that cannot stream, whatever its card says: [`send`](Self::send) asks it to
    /// answer only once the task has settled, and [`stream`](Self::stream) gives that as one event.
    #[must_use]
    pub fn without_streaming(self) -> Self {
        Self { is_blocking: true, ..self }
    }

    /// For a gateway that can hold a task back, such as for a person's approval: `read` finds the
    /// reason in a task. A2A has no member for that.
    #[must_use]
    pub fn with_holds(mut self, read: fn(&Task) -> Option<&str>) -> Self {
        self.polling.read_hold = read;
        self
    }

    /// For an agent that is known only by a name, given in place of its URL: the first call has
    /// `locate` find the URL.
    #[must_use]
    pub fn located_by<F>(self, locate: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, CarrierError>> + Send + 'static,
    {
        Self { locate: Some(Arc::new(move || locate().boxed())), endpoint: Arc::default(), ..self }
    }

    /// For a carrier that reaches several replicas: the client shares what it knows of them with
    /// the others in `group`, so that any of them can go on with a conversation.
    #[must_use]
    pub fn in_group(self, group: ClientGroup) -> Self {
        Self { group, ..self }
    }

    /// Sends a header, such as an API key, with each request and for the card. It goes only to the
    /// origin of the client's own URL, wherever the card points.
    #[must_use]
    pub fn with_header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        Arc::make_mut(&mut self.headers).insert(name, value);
        Self { endpoint: Arc::default(), ..self }
    }

    /// Asks the agent to use an extension, which its card names by `uri`.
    #[must_use]
    pub fn with_extension(self, uri: &str) -> Self {
        let extensions = self.extensions.iter().cloned().chain([uri.to_owned()]).collect();
        Self { extensions, ..self }
    }

    /// Has the agent notify a webhook of each task that this client starts or continues.
    #[must_use]
    pub fn with_push_config(self, config: PushConfig) -> Self {
        Self { webhook: Some(config.into()), ..self }
    }

    /// Sends nothing to an agent whose card is not signed by one of `keys`. A carrier that rewrites
    /// cards drops their signatures.
    #[must_use]
    pub fn trusting(self, keys: TrustedKeys) -> Self {
        let verifier = Arc::new(move |card| keys.verify(card));
        Self { verifier: Some(verifier), endpoint: Arc::default(), ..self }
    }

    /// Bounds a request, an answer and each event of a stream, in bytes. The default is 8 MiB.
    #[must_use]
    pub fn with_size_limit(self, size_limit: usize) -> Self {
        Self { size_limit, ..self }
    }

    /// Bounds each request, and each silence in a stream. The default is 10 minutes.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Bounds each wait for a task, its requests included. The default is 10 minutes.
    #[must_use]
    pub fn with_wait_limit(mut self, limit: Duration) -> Self {
        self.polling.limit = limit;
        self
    }

    /// Pauses this long between polls, instead of 25 ms at first and 2 s at most.
    #[must_use]
    pub fn with_poll_interval(mut self, interval: Duration) -> Self {
        self.polling.interval = Some(interval);
        self
    }

    /// Whether a wait goes on while the task needs input or authentication, because someone
    /// else may give it.
    #[must_use]
    pub fn waiting_through_questions(mut self, waits: bool) -> Self {
        self.polling.passes_questions = waits;
        self
    }

    /// Shows `observer` each task that is waited for, and again whenever its state or its
    /// [`hold`](Self::hold) changes. It must not block.
    #[must_use]
    pub fn on_change(mut self, observer: impl Fn(&Task) + Send + Sync + 'static) -> Self {
        self.polling.observer = Some(Arc::new(observer));
        self
    }

    /// Shows `observer` each piece of an artifact that [`send`](Self::send) gets from an agent
    /// that streams, once, as it arrives. It must not block.
    #[must_use]
    pub fn on_chunk(mut self, observer: impl Fn(&ArtifactUpdate) + Send + Sync + 'static) -> Self {
        self.polling.chunk_observer = Some(Arc::new(observer));
        self
    }
}
