//! MCP's first HTTP transport: one stream of events brings every answer, and its first event says
//! where to post.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use http::{Method, Uri, header};
use meshling_carrier::{CarrierError, Outcome, sse};
use meshling_runtime::{spawn, time::timeout};

use super::{Link, answer::acknowledgement, events::Events, redirect};
use crate::{
    Error,
    message::{Message, Outline, read_frame},
};

const ENDPOINT_LIMIT: Duration = Duration::from_secs(20);
/// All calls share the stream. An event of up to this many times the limit fails only its own.
const TOLERATED_EXCESS: usize = 8;

impl Link {
    /// Opens the stream, and returns where to post. `None` if the server does not speak this.
    pub(super) async fn connect_legacy(self: &Arc<Self>) -> Result<Option<&Uri>, Error> {
        let opened = timeout(ENDPOINT_LIMIT, self.open_legacy()).await.unwrap_or(Ok(None))?;
        let Some((endpoint, events)) = opened else { return Ok(None) };
        let endpoint =
            redirect::within_origin(&self.url.lock(), endpoint.trim()).ok_or_else(|| {
                Error::Initialize("the server asks for messages at another origin".into())
            })?;
        spawn(self.closed.clone().run_until_cancelled_owned(self.clone().read_legacy(events)));
        Ok(Some(self.legacy_endpoint.get_or_init(|| endpoint)))
    }

    pub(super) async fn post_legacy(&self, endpoint: &Uri, message: &Message) -> Result<(), Error> {
        let mut post = self.post(message);
        post.url = endpoint.clone();
        match acknowledgement(redirect::follow(&self.http, post).await?.0).await {
            Err(Error::Status { status: 404 | 410, .. }) => {
                self.forgotten.cancel();
                Err(Error::Closed)
            }
            acknowledged => acknowledged,
        }
    }

    async fn open_legacy(&self) -> Result<Option<(String, Events)>, Error> {
        let mut request = self.outbound(Method::GET);
        request.headers.insert(header::ACCEPT, sse::MEDIA_TYPE);
        let response = match self.send_http(request).await {
            Ok(response)
                if response.status().is_success() && sse::is_announced(response.headers()) =>
            {
                response
            }
            Err(Error::Carrier(error)) if error.outcome() == Outcome::Refused => {
                return Err(error.into());
            }
            _ => return Ok(None),
        };
        let ceiling = self.limit().saturating_mul(TOLERATED_EXCESS);
        let mut events = sse::read(response.into_body(), ceiling).boxed();
        while let Ok(Some(event)) = events.try_next().await {
            if event.event.as_deref() == Some("endpoint") {
                return Ok(event.data.map(|endpoint| (endpoint, events)));
            }
        }
        Ok(None)
    }

    async fn read_legacy(self: Arc<Self>, mut events: Events) {
        let cause = loop {
            let data = match events.next().await {
                Some(Ok(event)) => event.data.unwrap_or_default(),
                Some(Err(error)) => break error.to_string(),
                None => break "the server ended its stream".into(),
            };
            if data.len() > self.limit() {
                let mut outline = Outline::default();
                outline.feed(data.as_bytes());
                self.deliver(Err(outline.into_too_long(data.len(), self.limit()))).await;
                continue;
            }
            for received in read_frame(data.into()) {
                self.deliver(received).await;
            }
        };
        self.forgotten.cancel();
        self.incoming.send(Err(CarrierError::new(Outcome::MayHaveRun, cause))).await.ok();
    }
}
