//! MCP's first HTTP transport: one stream of events brings every answer, and its first event says
//! where to post.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{Request, Uri, header};
use meshling_carrier::{Body, CarrierError, Http, Outcome, sse};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{Error, FramedTransport, MAX_MESSAGE, http::acknowledgement};

const PATIENCE: Duration = Duration::from_secs(20);

/// `None` if the server does not speak it.
pub(crate) async fn connect(
    http: Http,
    url: Uri,
    forgotten: CancellationToken,
) -> Result<Option<FramedTransport>, Error> {
    let opening = async {
        let request =
            Request::get(&url).header(header::ACCEPT, sse::MEDIA_TYPE).body(Body::default());
        let response =
            http.send(request.map_err(unusable)?).await.map_err(|error| match error.outcome() {
                Outcome::MayHaveRun => unusable(error),
                _ => error.into(),
            })?;
        let is_stream = response.status().is_success() && sse::is_announced(response.headers());
        let mut events = sse::read(response.into_body(), MAX_MESSAGE).boxed();
        let first = if is_stream { events.try_next().await.map_err(unusable)? } else { None };
        let endpoint = first
            .filter(|event| event.event.as_deref() == Some("endpoint"))
            .and_then(|event| event.data);
        Ok::<_, Error>(endpoint.map(|endpoint| (endpoint, events)))
    };
    let Some((endpoint, events)) =
        tokio::time::timeout(PATIENCE, opening).await.unwrap_or(Ok(None))?
    else {
        return Ok(None);
    };

    // Our requests carry this server's secret, so they go to no other.
    let base = Url::parse(&url.to_string()).map_err(unusable)?;
    let target = base.join(&endpoint).ok().filter(|target| target.origin() == base.origin());
    let target: Uri = target
        .ok_or_else(|| unusable("the server asks for messages at another origin"))?
        .as_str()
        .parse()
        .map_err(unusable)?;
    let post = move |frame: Option<Bytes>| {
        let (http, request) =
            (http.clone(), Request::post(&target).header(header::CONTENT_TYPE, "application/json"));
        let forgotten = forgotten.clone();
        async move {
            let Some(frame) = frame else { return Ok(()) };
            match acknowledgement(http.send(request.body(frame.into()).map_err(unusable)?).await?)
                .await
            {
                Err(Error::Status { status: 404, .. }) => {
                    forgotten.cancel();
                    Err(Error::Closed)
                }
                acknowledged => acknowledged,
            }
        }
        .boxed()
    };
    let messages = events.try_filter_map(|event| {
        let is_message = event.event.is_none_or(|name| name == "message");
        std::future::ready(Ok(event
            .data
            .filter(|data| is_message && !data.trim().is_empty())
            .map(Bytes::from)))
    });
    let messages = messages.map_err(|error| CarrierError::new(Outcome::MayHaveRun, error));
    Ok(Some(FramedTransport::from_halves(Arc::new(post), messages.boxed())))
}

fn unusable(cause: impl ToString) -> Error {
    Error::Initialize(cause.to_string())
}
