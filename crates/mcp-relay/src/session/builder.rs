#[cfg(not(target_family = "wasm"))]
mod child;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use http::Uri;
use meshling_carrier::HttpService;
use meshling_runtime::time::timeout;

use super::{Connection, Session, negotiation::negotiate};
use crate::{
    Elicitor, Error, FramedTransport, Handlers, HttpTransport, MAX_MESSAGE, endpoint::EndOfStream,
    handlers::ClientSide,
};

/// How long a server may take to start, unless another limit is set. A command may first have to be
/// downloaded.
pub const START_LIMIT: Duration = Duration::from_mins(1);
/// For a server that has stopped reading to say why.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// The settings of a [`Session`] that is yet to be opened.
#[derive(Clone, Debug)]
#[must_use]
pub struct SessionBuilder {
    elicitor: Option<Elicitor>,
    side: Option<Arc<ClientSide>>,
    start_limit: Duration,
    message_limit: usize,
}

impl Default for SessionBuilder {
    fn default() -> Self {
        Self { elicitor: None, side: None, start_limit: START_LIMIT, message_limit: MAX_MESSAGE }
    }
}

impl SessionBuilder {
    /// Who answers the server's questions. Without one, each is declined.
    pub fn elicitor(self, elicitor: Option<Elicitor>) -> Self {
        Self { elicitor, ..self }
    }

    /// Who answers the server's questions, and hears its log messages. If they take no forms, the
    /// elicitor does. Keep a clone of them, since the session ends with the last.
    pub fn handlers(self, handlers: &Handlers) -> Self {
        Self { side: handlers.side().cloned(), ..self }
    }

    /// How long the server may take to start. The default is [`START_LIMIT`].
    pub fn start_limit(self, start_limit: Duration) -> Self {
        Self { start_limit, ..self }
    }

    /// The largest message in either direction, in bytes. The default is [`MAX_MESSAGE`].
    pub fn message_limit(self, message_limit: usize) -> Self {
        Self { message_limit, ..self }
    }

    /// Opens with a server of any revision from 2024-11-05 to 2026-07-28, over Streamable HTTP or
    /// the SSE transport that came before it.
    pub async fn url(self, service: impl HttpService, url: Uri) -> Result<Session, Error> {
        let transport = HttpTransport::new(service, url).with_message_limit(self.message_limit);
        let connection = self.connect_http(transport.with_streams());
        let prefers_modern = connection.handler.side.prefers_modern.unwrap_or(true);
        self.open(connection, prefers_modern).await
    }

    /// Opens on a stream of frames. The limit for a message is the transport's own.
    pub async fn over_frames(self, transport: FramedTransport) -> Result<Session, Error> {
        self.over_transport(transport, false).await
    }

    pub(crate) async fn over_transport(
        self,
        transport: FramedTransport,
        is_http: bool,
    ) -> Result<Session, Error> {
        let connection = Connection::start(transport, self.client_side(), is_http);
        self.open(connection, false).await
    }

    /// Opens with `initialize`, over Streamable HTTP. Only with [handlers](Self::handlers) does it listen
    /// for what the server says unasked.
    pub async fn over_http(self, transport: HttpTransport) -> Result<Session, Error> {
        let transport = if self.side.is_some() { transport.with_streams() } else { transport };
        let connection = self.connect_http(transport);
        self.open(connection, false).await
    }

    fn client_side(&self) -> Arc<ClientSide> {
        let side = self.side.clone().unwrap_or_else(|| Handlers::builder().into_side());
        match self.elicitor.clone() {
            Some(elicitor) if !side.declares("elicitation") => side.with_forms(elicitor),
            _ => side,
        }
    }

    fn connect_http(&self, transport: HttpTransport) -> Connection {
        let link = transport.link();
        let connection = Connection::start(transport.into_halves(), self.client_side(), true);
        link.deliver_to(Arc::downgrade(&connection.endpoint) as _);
        connection
    }

    /// Boxed, so that it is compiled once and not into each caller.
    fn open(
        self,
        connection: Connection,
        prefers_modern: bool,
    ) -> BoxFuture<'static, Result<Session, Error>> {
        Box::pin(async move {
            let limit = self.start_limit;
            let cause = match timeout(limit, negotiate(&connection, prefers_modern)).await {
                Ok(Ok(agreement)) => return Ok(Session::new(connection, agreement)),
                Ok(Err(Error::Interrupted(cause))) => Some(cause),
                Ok(Err(Error::Closed)) => {
                    timeout(LAST_WORDS, connection.end_cause()).await.ok().flatten()
                }
                Ok(Err(
                    error @ (Error::Carrier(_) | Error::Status { .. } | Error::Initialize(_)),
                )) if !error.may_have_run() => {
                    return Err(error);
                }
                // No tool has run, however far the opening got.
                Ok(Err(error)) => return Err(Error::Initialize(error.to_string())),
                Err(_) => return Err(Error::Initialize(format!("no answer within {limit:?}"))),
            };
            Err(Error::Initialize(match cause {
                Some(cause) if cause.downcast_ref::<EndOfStream>().is_none() => cause.to_string(),
                _ => "the server closed the stream; it may not have this service".into(),
            }))
        })
    }
}
