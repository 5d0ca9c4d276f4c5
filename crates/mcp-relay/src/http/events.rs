//! Streams of events: those that answer a request, and the one on which a server speaks unasked.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use http::{HeaderValue, Method, header};
use meshling_carrier::{Body, BodyError, sse};
use rmcp::model::ServerJsonRpcMessage;
use serde_json::Value;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Call, Link,
    answer::{answers, broken, parse},
};
use crate::{Error, MAX_MESSAGE};

/// A connection is reused only once its response has ended, which is just after the answer.
const STREAM_END: Duration = Duration::from_millis(25);
const USUAL_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
/// Some servers hold back the head of a stream until they have something to say.
const LISTENING_GRACE: Duration = Duration::from_millis(250);

struct Reader {
    events: BoxStream<'static, Result<sse::Sse, BodyError>>,
    last_id: Option<HeaderValue>,
    retry: Duration,
}

impl Reader {
    fn new(body: Body) -> Self {
        Self { events: sse::read(body, MAX_MESSAGE).boxed(), last_id: None, retry: USUAL_RETRY }
    }

    async fn next(&mut self) -> Result<Result<Value, Error>, BodyError> {
        loop {
            let event = self
                .events
                .next()
                .await
                .ok_or_else(|| BodyError::Cut("the stream ended before the answer".into()))??;
            self.last_id = event.id.and_then(|id| id.parse().ok()).or(self.last_id.take());
            self.retry = event.retry.map_or(self.retry, Duration::from_millis).max(SHORTEST_RETRY);
            if let Some(data) = event.data.filter(|data| !data.trim().is_empty()) {
                return Ok(parse(data.as_bytes()));
            }
        }
    }
}

impl Link {
    pub(super) async fn read_events(&self, call: &Call, body: Body) -> Result<(), Error> {
        let mut reader = Reader::new(body);
        loop {
            match reader.next().await {
                Ok(Ok(json)) if answers(call, &json) => {
                    return self.finish(self.answer(call, json)?, reader).await;
                }
                Ok(json) => self.pass_on(json?).await?,
                // Reading on from the last event is not sending the request again.
                Err(BodyError::Cut(_))
                    if reader.last_id.is_some() && self.resume(&mut reader).await => {}
                Err(error) => return Err(broken(error)),
            }
        }
    }

    /// Follows the server's own stream until the session ends, if it has one.
    pub(super) async fn listen(self: Arc<Self>) {
        let (opened, opening) = oneshot::channel::<()>();
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(async move {
            let mut reader = Reader::new(self.open_stream(None).await?);
            drop(opened);
            loop {
                match reader.next().await {
                    Ok(json) => self.pass_on(json.unwrap_or_default()).await.ok()?,
                    Err(_) if self.resume(&mut reader).await => {}
                    Err(_) => return None::<()>,
                }
            }
        }));
        timeout(LISTENING_GRACE, opening).await.ok();
    }

    async fn resume(&self, reader: &mut Reader) -> bool {
        sleep(reader.retry).await;
        let body = self.open_stream(reader.last_id.clone()).await;
        body.map(|body| reader.events = Reader::new(body).events).is_some()
    }

    async fn open_stream(&self, last_id: Option<HeaderValue>) -> Option<Body> {
        let mut request = self.request(Method::GET, Body::default());
        request.headers_mut().insert(header::ACCEPT, sse::MEDIA_TYPE);
        request
            .headers_mut()
            .extend(last_id.map(|id| (header::HeaderName::from_static("last-event-id"), id)));
        let response = self.http.send(request).await.ok()?;
        (response.status().is_success() && sse::is_announced(response.headers()))
            .then(|| response.into_body())
    }

    /// An answer to any other request has no business on a stream, and is dropped.
    async fn pass_on(&self, json: Value) -> Result<(), Error> {
        match json["method"].is_string().then(|| serde_json::from_value(json)) {
            Some(Ok(message)) => self.deliver(message).await,
            _ => Ok(()),
        }
    }

    /// Waits for the stream's end before delivering, so that the next call finds its connection
    /// free, unless this server has shown that it would keep the caller waiting.
    async fn finish(&self, answer: ServerJsonRpcMessage, reader: Reader) -> Result<(), Error> {
        let drain = async {
            self.lingers.store(
                timeout(STREAM_END, reader.events.count()).await.is_err(),
                Ordering::Relaxed,
            );
        };
        if self.lingers.load(Ordering::Relaxed) {
            tokio::join!(self.deliver(answer), drain).0
        } else {
            drain.await;
            self.deliver(answer).await
        }
    }
}
