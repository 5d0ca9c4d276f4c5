//! Streamable HTTP, from the server's side. No answer is kept once it has been written, so a client
//! that hangs up on a request has cancelled it.

use std::{fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use lru::LruCache;
use meshling_carrier::{Body, sse};
use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use tokio::{sync::mpsc, time::timeout};

use super::{
    Server,
    conversation::{Conversation, ServedClient, is_modern},
};
use crate::{
    Object,
    endpoint::{Budget, Endpoint},
    http::{JSON, PROTOCOL_VERSION, SESSION_ID, mirrors},
    message::{INITIALIZE, Id, Message, RpcError, read_body},
    revision::{self, LEGACY, MODERN},
    transport::Sender,
};

const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// An answer that comes this soon goes as plain JSON. A later one goes in a stream of events, which
/// can be kept alive meanwhile, but of which the official Python client takes only 1 MiB.
const QUICK_ANSWER: Duration = Duration::from_secs(25);
/// Messages for a client that has no stream open to take them.
const BACKLOG: usize = 16;

/// A [`Server`] over Streamable HTTP. It checks neither who the caller is nor its `Origin`, so put it
/// behind something that does. It is a cheap clone.
#[derive(Clone)]
pub struct HttpServer {
    server: Server,
    budget: Budget,
    /// Of older clients. The one that was used least recently makes room, and its client opens anew.
    sessions: Arc<Mutex<LruCache<HeaderValue, Arc<Session>>>>,
}

/// What is kept of one client. A modern client has no session, so each of its requests gets a new one.
struct Session {
    client: ServedClient,
    /// Whatever the server says unasked. The client's open stream holds the lock.
    unasked: Arc<tokio::sync::Mutex<BoxStream<'static, Message>>>,
}

/// An answer that needs no session's attention.
struct Refusal(StatusCode, Option<Id>, RpcError);

impl HttpServer {
    pub(super) fn new(server: Server) -> Self {
        let budget = Budget::for_messages_of(server.message_limit);
        Self { server, budget, sessions: Arc::new(LruCache::sparse(MAX_SESSIONS).into()) }
    }

    /// Answers one request to the MCP endpoint. Dropping the future, or the response's body, cancels
    /// what it asks for.
    pub async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let has_session = head.headers.contains_key(SESSION_ID);
        let response = match head.method {
            Method::POST => self.post(head, body).await,
            Method::GET if has_session => {
                self.session(&head.headers).and_then(Session::open_stream)
            }
            Method::DELETE if has_session => self.delete(&head.headers),
            _ => Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST")),
        };
        response.unwrap_or_else(|Refusal(status, id, error)| {
            json(status, &Message::Response { id, answer: Err(error) })
        })
    }

    async fn post(&self, head: Parts, body: Body) -> Result<Response<Body>, Refusal> {
        let body = body.received(self.server.message_limit).await;
        let body = body.map_err(|(status, error)| refusal(status, error))?;
        let Ok([received]) = <[_; 1]>::try_from(read_body(body.into())) else {
            return Err(refusal(StatusCode::BAD_REQUEST, "send one message at a time"));
        };
        let (id, method, params) = match received {
            Ok(Message::Request { id, method, params }) => (id, method, params.unwrap_or_default()),
            Err(malformed) if malformed.answers.is_none() => {
                return Ok(json(StatusCode::BAD_REQUEST, &malformed.refusal()));
            }
            other => {
                if head.headers.contains_key(SESSION_ID) {
                    self.session(&head.headers)?.client.endpoint.receive(other).await;
                }
                return Ok(empty(StatusCode::ACCEPTED));
            }
        };
        let is_modern = check_revision(&head.headers, &method, &params)
            .map_err(|error| Refusal(StatusCode::BAD_REQUEST, Some(id.clone()), error))?;
        let opens = method == INITIALIZE && !is_modern;
        let session = if opens || is_modern { self.open() } else { self.session(&head.headers)? };
        let mut response = session.clone().exchange(id, method, params, head, is_modern).await;
        if opens
            && let Ok(session_id) =
                HeaderValue::try_from(format!("{:032x}", rand::random::<u128>()))
        {
            response.headers_mut().insert(SESSION_ID, session_id.clone());
            self.sessions.lock().put(session_id, session);
        }
        Ok(response)
    }

    fn open(&self) -> Arc<Session> {
        let conversation = Conversation::new(self.server.service.clone());
        let (sender, mut backlog) = mpsc::channel(BACKLOG);
        let backlog = stream::poll_fn(move |context| backlog.poll_recv(context));
        let unasked = stream::select(backlog, conversation.notices()).boxed();
        let sender = Sender::new(sender, self.server.message_limit);
        let endpoint = Endpoint::with_budget(sender, conversation.clone(), self.budget.clone());
        Arc::new(Session {
            client: ServedClient { conversation, endpoint },
            unasked: Arc::new(unasked.into()),
        })
    }

    fn session(&self, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let missing =
            || refusal(StatusCode::BAD_REQUEST, "send initialize, and then its Mcp-Session-Id");
        let session =
            self.sessions.lock().get(headers.get(SESSION_ID).ok_or_else(missing)?).cloned();
        session.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "the session has ended"))
    }

    fn delete(&self, headers: &HeaderMap) -> Result<Response<Body>, Refusal> {
        self.session(headers)?.client.end();
        self.sessions.lock().pop(&headers[SESSION_ID]);
        Ok(empty(StatusCode::OK))
    }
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
        let endpoint = &self.client.endpoint;
        let (sender, mut replies) = mpsc::channel(1);
        let route = Sender::new(sender, endpoint.sender.limit);
        let cancel = endpoint.start(id, method, Some(params), route, Some(head.into())).await;
        let guard = (cancel.drop_guard(), self.clone());
        let first = timeout(QUICK_ANSWER, replies.recv()).await.ok().flatten();
        if let Some(response @ Message::Response { answer, .. }) = &first {
            let lacks_method =
                answer.as_ref().is_err_and(|error| error.code() == ErrorCode::METHOD_NOT_FOUND);
            return json(
                if is_modern && lacks_method { StatusCode::NOT_FOUND } else { StatusCode::OK },
                response,
            );
        }
        let rest = stream::unfold(Some(replies), async |replies| {
            let mut replies = replies?;
            let message = replies.recv().await?;
            let is_last = matches!(message, Message::Response { .. });
            Some((message, (!is_last).then_some(replies)))
        });
        let lines = stream::iter(first).chain(rest).map(|message| message.to_frame());
        sse::respond(lines).map(|body| body.holding(guard))
    }

    fn open_stream(self: Arc<Self>) -> Result<Response<Body>, Refusal> {
        let taken = |_| refusal(StatusCode::CONFLICT, "the session's stream is open already");
        let mut unasked = self.unasked.clone().try_lock_owned().map_err(taken)?;
        let messages = stream::poll_fn(move |context| unasked.poll_next_unpin(context));
        let messages = messages.take_until(self.client.conversation.ended());
        Ok(sse::respond(messages.map(|message| message.to_frame())))
    }
}

/// Whether a request is modern. The headers of one that is must repeat its body.
fn check_revision(headers: &HeaderMap, method: &str, params: &Object) -> Result<bool, RpcError> {
    let mismatch =
        |name| RpcError::new(ErrorCode::HEADER_MISMATCH, format!("{name} does not match the body"));
    if !is_modern(params)? {
        return match headers.get(PROTOCOL_VERSION) {
            Some(version)
                if method != INITIALIZE
                    && version == MODERN
                    && revision::named_in(params).is_none() =>
            {
                Err(RpcError::invalid_params("_meta must name the protocol version"))
            }
            Some(version)
                if method != INITIALIZE && LEGACY.iter().all(|known| version != known) =>
            {
                Err(mismatch(PROTOCOL_VERSION))
            }
            _ => Ok(false),
        };
    }
    for (name, expected) in mirrors::standard(method, params) {
        if headers.get(&name).and_then(mirrors::decoded) != mirrors::decoded(&expected) {
            return Err(mismatch(name));
        }
    }
    Ok(true)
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
        f.debug_struct("HttpServer").field("sessions", &self.sessions.lock().len()).finish()
    }
}
