//! Streamable HTTP, from the server's side. No answer is kept once it has been written, so a client
//! that hangs up on a request has cancelled it.

mod gated;
mod sessions;

use std::{fmt, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use meshling_carrier::{Body, sse};
use meshling_runtime::time::timeout;
use rmcp::model::ErrorCode;
use tokio::sync::mpsc;

use self::sessions::{Key, Session, Sessions};
use super::{Server, client::answers_questions, conversation::Sharing, rounds::Parking};
use crate::{
    Object,
    endpoint::Budget,
    http::{JSON, PROTOCOL_VERSION, SESSION_ID, mirrors},
    message::{Answer, INITIALIZE, Id, Message, Received, RpcError, SET_LEVEL, read_body},
    revision::{self, LEGACY, MODERN},
    transport::Sender,
};

/// An answer that comes this soon goes as plain JSON. A later one goes in a stream of events, which
/// can be kept alive meanwhile, but of which the official Python client takes only 1 MiB.
const QUICK_ANSWER: Duration = Duration::from_secs(25);

/// A [`Server`] over Streamable HTTP. It checks neither who the caller is nor its `Origin`, so put it
/// behind something that does. It is a cheap clone.
#[derive(Clone)]
pub struct HttpServer {
    server: Server,
    budget: Budget,
    sessions: Arc<Sessions>,
    /// For the calls of modern clients that have no name.
    parking: Arc<Parking>,
}

/// An answer that needs no session's attention.
struct Refusal(StatusCode, Option<Id>, RpcError);

impl From<Refusal> for Response<Body> {
    fn from(Refusal(status, id, error): Refusal) -> Self {
        json(status, &Message::Response { id, answer: Err(error) })
    }
}

impl HttpServer {
    pub(super) fn new(server: Server) -> Self {
        let budget = Budget::for_messages_of(server.message_limit);
        Self { server, budget, sessions: Sessions::new(), parking: Arc::default() }
    }

    /// Answers one request to the MCP endpoint. Dropping the future, or the response's body, cancels
    /// what it asks for.
    ///
    /// An older client gets a [service of its own](super::Service::for_client) if it can answer
    /// questions, or sets a log level. A modern one has no session to be known by, so it gets none.
    pub async fn answer(&self, request: Request<Body>) -> Response<Body> {
        self.answer_any(None, request).await
    }

    /// Answers a request that is known to be from the client called `name`, for example by its URL.
    /// That client gets a service of its own, whatever its revision.
    pub async fn answer_named(&self, name: &str, request: Request<Body>) -> Response<Body> {
        self.answer_any(Some(name), request).await
    }

    async fn answer_any(&self, name: Option<&str>, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        match self.read(&head, body).await {
            Ok(posted) => self.respond(name, head, posted).await,
            Err(refusal) => refusal.into(),
        }
    }

    /// The message of a POST.
    async fn read(&self, head: &Parts, body: Body) -> Result<Option<Received>, Refusal> {
        if head.method != Method::POST {
            return Ok(None);
        }
        let body = body.received(self.server.message_limit).await;
        let body = body.map_err(|(status, error)| refusal(status, error))?;
        match <[_; 1]>::try_from(read_body(body.into())) {
            Ok([received]) => Ok(Some(received)),
            Err(_) => Err(refusal(StatusCode::BAD_REQUEST, "send one message at a time")),
        }
    }

    async fn respond(
        &self,
        name: Option<&str>,
        head: Parts,
        posted: Option<Received>,
    ) -> Response<Body> {
        if let Some(received) = posted {
            return self.post(name, head, received).await.unwrap_or_else(Into::into);
        }
        let has_session = head.headers.contains_key(SESSION_ID);
        let response = match head.method {
            Method::GET if has_session => {
                self.session(&head.headers).and_then(Session::open_stream)
            }
            Method::DELETE if has_session => self.delete(&head.headers),
            _ => Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST")),
        };
        response.unwrap_or_else(Into::into)
    }

    async fn post(
        &self,
        name: Option<&str>,
        head: Parts,
        received: Received,
    ) -> Result<Response<Body>, Refusal> {
        let (id, method, params) = match received {
            Ok(Message::Request { id, method, params }) => (id, method, params.unwrap_or_default()),
            Err(malformed) if malformed.answers.is_none() => {
                return Ok(json(StatusCode::BAD_REQUEST, &malformed.refusal()));
            }
            other => {
                if head.headers.contains_key(SESSION_ID) {
                    self.session(&head.headers)?.open.endpoint.receive(other, None).await;
                }
                return Ok(empty(StatusCode::ACCEPTED));
            }
        };
        let is_modern = check_revision(&head.headers, &method, &params)
            .map_err(|error| Refusal(StatusCode::BAD_REQUEST, Some(id.clone()), error))?;
        let opens = method == INITIALIZE && !is_modern;
        let new = |sharing| Session::new(&self.server, sharing, &self.budget);
        let session = match name {
            Some(_) if opens => new(Sharing::Never),
            None if opens => new(Sharing::IfSilent),
            Some(name) if is_modern => {
                self.sessions.get_or_insert(Key::Name(name.into()), || new(Sharing::Never))
            }
            None if is_modern => new(Sharing::Always(self.parking.clone())),
            _ => self.session(&head.headers)?,
        };
        let may_need_own_service = match name {
            Some(_) => opens || is_modern,
            None => {
                method == SET_LEVEL
                    || (opens
                        && answers_questions(&params.object("capabilities").unwrap_or_default()))
            }
        };
        if may_need_own_service
            && self.server.own_services.available_permits() == 0
            && !session.open.conversation.has_own_service()
        {
            self.sessions.make_room();
        }
        let mut response = session.clone().exchange(id, method, params, head, is_modern).await;
        if opens
            && session.open.conversation.has_client()
            && let Ok(session_id) =
                HeaderValue::try_from(format!("{:032x}", rand::random::<u128>()))
        {
            response.headers_mut().insert(SESSION_ID, session_id.clone());
            self.sessions.get_or_insert(Key::Id(session_id), || session);
        }
        Ok(response)
    }

    fn session(&self, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        self.sessions.get(&key_in(headers)?).ok_or_else(session_ended)
    }

    fn delete(&self, headers: &HeaderMap) -> Result<Response<Body>, Refusal> {
        self.sessions.remove(&key_in(headers)?).ok_or_else(session_ended)?.open.end();
        Ok(empty(StatusCode::OK))
    }
}

fn key_in(headers: &HeaderMap) -> Result<Key, Refusal> {
    let missing =
        || refusal(StatusCode::BAD_REQUEST, "send initialize, and then its Mcp-Session-Id");
    headers.get(SESSION_ID).cloned().map(Key::Id).ok_or_else(missing)
}

fn session_ended() -> Refusal {
    refusal(StatusCode::NOT_FOUND, "the session has ended")
}

impl Session {
    async fn exchange(
        self: Arc<Self>,
        id: Id,
        method: String,
        params: Object,
        head: Parts,
        is_modern: bool,
    ) -> Response<Body> {
        let endpoint = &self.open.endpoint;
        let (sender, receiver) = mpsc::channel(1);
        let route = Sender::new(sender, endpoint.sender.limit);
        let cancel = endpoint.start(id, method, Some(params), route, Some(head.into())).await;
        let guard = (cancel.drop_guard(), self.clone());
        let mut replies = Replies { receiver, response: None };
        let first = timeout(QUICK_ANSWER, replies.next()).await.ok().flatten();
        if let Some(response @ Message::Response { answer, .. }) = &first {
            return json(if is_modern { modern_status(answer) } else { StatusCode::OK }, response);
        }
        let rest =
            stream::unfold(replies, async |mut replies| Some((replies.next().await?, replies)));
        let lines = stream::iter(first).chain(rest).map(|message| message.to_frame());
        sse::respond(lines).map(|body| body.holding(guard))
    }

    fn open_stream(self: Arc<Self>) -> Result<Response<Body>, Refusal> {
        let taken = |_| refusal(StatusCode::CONFLICT, "the session's stream is open already");
        let mut unasked = self.unasked.clone().try_lock_owned().map_err(taken)?;
        let messages = stream::poll_fn(move |context| unasked.poll_next_unpin(context));
        let messages = messages.take_until(self.open.conversation.ended());
        Ok(sse::respond(messages.map(|message| message.to_frame())).map(|body| body.holding(self)))
    }
}

/// The messages on one request's route. Its response comes last, since a client reads no further.
struct Replies {
    receiver: mpsc::Receiver<Message>,
    response: Option<Message>,
}

impl Replies {
    async fn next(&mut self) -> Option<Message> {
        loop {
            match self.receiver.recv().await {
                Some(response @ Message::Response { .. }) => {
                    self.receiver.close();
                    self.response = Some(response);
                }
                Some(other) => return Some(other),
                None => return self.response.take(),
            }
        }
    }
}

fn modern_status(answer: &Answer) -> StatusCode {
    match answer.as_ref().map_err(RpcError::code) {
        Err(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Err(ErrorCode::HEADER_MISMATCH | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

/// Whether a request is modern. The headers of one that is must repeat its body.
fn check_revision(headers: &HeaderMap, method: &str, params: &Object) -> Result<bool, RpcError> {
    let named = revision::named_in(params);
    let in_both = named.as_ref().zip(headers.get(PROTOCOL_VERSION));
    if in_both.is_some_and(|(named, header)| header != named && !LEGACY.contains(&&**named)) {
        return Err(RpcError::header_mismatch(&PROTOCOL_VERSION));
    }
    if revision::is_modern(&params.object("_meta").unwrap_or_default())? {
        let mismatch = mirrors::mismatch(headers, method, params);
        return mismatch.map_or(Ok(true), |header| Err(RpcError::header_mismatch(&header)));
    }
    match headers.get(PROTOCOL_VERSION).filter(|_| method != INITIALIZE) {
        Some(version) if version == MODERN && named.is_none() => {
            Err(RpcError::invalid_params("_meta must name the protocol version"))
        }
        Some(version) if LEGACY.iter().all(|known| version != known) => {
            Err(RpcError::header_mismatch(&PROTOCOL_VERSION))
        }
        _ => Ok(false),
    }
}

fn refusal(status: StatusCode, reason: impl ToString) -> Refusal {
    Refusal(status, None, RpcError::new(ErrorCode::INVALID_REQUEST, reason))
}

fn json(status: StatusCode, message: &Message) -> Response<Body> {
    let mut response = empty(status).map(|_| message.to_frame().into());
    response.headers_mut().insert(header::CONTENT_TYPE, JSON);
    response
}

fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::<Body>::default();
    *response.status_mut() = status;
    response
}

impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpServer").field("sessions", &self.sessions.len()).finish()
    }
}
