//! Making sense of the response to one request.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode};
use meshling_carrier::{Body, BodyError, CarrierError, Outcome, excerpt, sse};
use meshling_runtime::time::timeout;
use rmcp::model::ErrorCode;

use super::{Link, SESSION_ID};
use crate::{
    Error, Object,
    message::{
        Answer, DISCOVER, INITIALIZE, Id, LIST_TOOLS, Message, PING, Received, RpcError, read_body,
    },
    revision,
};

const MAX_ERROR_BODY: usize = 64 * 1024;
const PING_LIMIT: Duration = Duration::from_secs(2);

pub(super) async fn acknowledgement(response: Response<Body>) -> Result<(), Error> {
    let (status, body) = short(response).await;
    if status.is_success() { Ok(()) } else { Err(status_error(status, &body)) }
}

impl Link {
    /// `None` if the answer is to come on the server's own stream.
    pub(super) async fn read_answer(
        self: &Arc<Self>,
        id: &Id,
        request: &Message,
        response: Response<Body>,
    ) -> Result<Option<Answer>, Error> {
        // The ID is needed before the answer has been read, to resume its stream. Some servers give
        // a new one later on.
        let takes_id = request.method() == Some(INITIALIZE) || self.version.get().is_some();
        if let Some(session_id) = response.headers().get(SESSION_ID)
            && takes_id
            && response.status().is_success()
        {
            let mut session_id = session_id.clone();
            session_id.set_sensitive(true);
            *self.session_id.lock() = Some(session_id);
        }
        let answer = if !response.status().is_success() {
            Some(Err(Box::pin(self.read_refusal(id, request, response)).await?))
        } else if sse::is_announced(response.headers()) {
            Some(Box::pin(self.read_events(id, response.into_body())).await?)
        } else {
            self.read_whole(id, response).await?
        };
        let Some(mut answer) = answer else { return Ok(None) };
        match (request.method(), &mut answer) {
            (Some(INITIALIZE), Ok(result)) => {
                let version = result.read::<String>("protocolVersion");
                if let Some(version) = version.and_then(|version| version.parse().ok()) {
                    self.version.set(version).ok();
                }
            }
            (Some(INITIALIZE), Err(_)) => *self.session_id.lock() = None,
            (Some(LIST_TOOLS), Ok(page))
                if request.params().and_then(revision::named_in).is_some() =>
            {
                self.mirrors.lock().learn(page);
            }
            _ => {}
        }
        Ok(Some(answer))
    }

    async fn read_whole(&self, id: &Id, response: Response<Body>) -> Result<Option<Answer>, Error> {
        let status = response.status();
        let body = response.into_body().bytes(self.limit()).await.map_err(broken)?;
        if status == StatusCode::ACCEPTED && self.is_listening.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let mut answer = Err(Error::BadAnswer("it has another request's id".into()));
        for received in read_body(body.into()) {
            match sort(id, received) {
                Sorted::Ours(ours) => answer = ours,
                Sorted::Other(Err(malformed)) if answer.is_err() => {
                    answer = Err(Error::BadAnswer(format!("it {}", malformed.fault)));
                }
                Sorted::Other(other) => self.deliver_related(other, Some(id)).await,
            }
        }
        answer.map(Some)
    }

    /// A JSON-RPC error may come with status 400, or with 404 for an unknown method. Any other
    /// status says more than its body can.
    async fn read_refusal(
        &self,
        id: &Id,
        request: &Message,
        response: Response<Body>,
    ) -> Result<RpcError, Error> {
        let (status, body) = short(response).await;
        let error = match read_body(body.to_vec()).pop() {
            Some(Ok(Message::Response { id: named, answer: Err(error) }))
                if memchr::memmem::find(&body, b"jsonrpc").is_some() =>
            {
                Some((named.is_some_and(|named| is_same(&named, id)), error))
            }
            _ => None,
        };
        let is_unknown_method = error.as_ref().is_some_and(|(is_ours, error)| {
            *is_ours && error.code() == ErrorCode::METHOD_NOT_FOUND
        });
        let has_session = self.has_session();
        let is_forgotten = match status {
            StatusCode::NOT_FOUND | StatusCode::GONE => has_session && !is_unknown_method,
            StatusCode::BAD_REQUEST => has_session && self.refuses_a_ping().await,
            _ => false,
        };
        if is_forgotten {
            self.forgotten.cancel();
            // A 400 that names our request may be from the tool itself, unless it speaks of the session.
            let is_of_session =
                memchr::memmem::find(&body.to_ascii_lowercase(), b"session").is_some();
            let may_have_run =
                status == StatusCode::BAD_REQUEST && matches!(error, Some((true, _)));
            if is_of_session || !may_have_run {
                return Err(Error::Closed);
            }
        }
        let is_opening = matches!(request.method(), Some(INITIALIZE | DISCOVER));
        let is_about_request = error.as_ref().is_some_and(|(is_ours, error)| {
            *is_ours && error.code() != ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
        });
        // With no session to lose, opening again costs little, and finds the revision out anew.
        if status == StatusCode::BAD_REQUEST && !has_session && !is_about_request && !is_opening {
            self.is_outdated.store(true, Ordering::Relaxed);
        }
        match (status, error) {
            (StatusCode::NOT_FOUND, Some((_, error))) if is_unknown_method => Ok(error),
            (StatusCode::BAD_REQUEST, Some((is_ours, error))) if is_ours || !is_opening => {
                Ok(error)
            }
            _ => Err(status_error(status, &body)),
        }
    }

    /// A session of the Python SDK up to 1.9 can break, and from then on cuts every answer short.
    pub(super) async fn cuts_a_ping(&self) -> bool {
        let is_cut = async {
            let Ok(response) = self.ping().await else { return false };
            let is_success = response.status().is_success();
            is_success
                && !response
                    .into_body()
                    .bytes(MAX_ERROR_BODY)
                    .await
                    .is_ok_and(|body| !body.is_empty())
        };
        self.has_session() && timeout(PING_LIMIT, is_cut).await.unwrap_or(false)
    }

    async fn ping(&self) -> Result<Response<Body>, Error> {
        let id = Id::from(u64::from(u32::MAX));
        self.send_http(self.post(&Message::request(id, PING, Object::new()))).await
    }

    /// Many servers say 400, not 404, for a session that they have forgotten, each in its own words.
    /// A request that cannot be at fault tells that from a bad request.
    async fn refuses_a_ping(&self) -> bool {
        let Ok(response) = self.ping().await else { return false };
        if !matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            return false;
        }
        let lacks_ping = |received: Received| {
            matches!(received, Ok(Message::Response { answer: Err(error), .. })
                if error.code() == ErrorCode::METHOD_NOT_FOUND)
        };
        !read_body(short(response).await.1.into()).into_iter().any(lacks_ping)
    }
}

pub(super) enum Sorted {
    /// The answer to the request that this response belongs to.
    Ours(Result<Answer, Error>),
    Other(Received),
}

/// An error with no ID is about the one request that its response belongs to.
pub(super) fn sort(id: &Id, received: Received) -> Sorted {
    match received {
        Ok(Message::Response { id: Some(named), answer }) if is_same(&named, id) => {
            Sorted::Ours(Ok(answer))
        }
        Ok(Message::Response { id: None, answer: Err(error) }) => Sorted::Ours(Ok(Err(error))),
        Err(malformed) if malformed.answers.as_ref().is_some_and(|named| is_same(named, id)) => {
            Sorted::Ours(Err(Error::BadAnswer(format!("it {}", malformed.fault))))
        }
        other => Sorted::Other(other),
    }
}

fn is_same(one: &Id, other: &Id) -> bool {
    one == other || one.number().is_some_and(|number| other.number() == Some(number))
}

fn status_error(status: StatusCode, body: &[u8]) -> Error {
    Error::Status { status: status.as_u16(), text: excerpt(body) }
}

async fn short(response: Response<Body>) -> (StatusCode, Bytes) {
    (response.status(), response.into_body().bytes(MAX_ERROR_BODY).await.unwrap_or_default())
}

pub(super) fn broken(error: BodyError) -> Error {
    Error::Interrupted(CarrierError::new(Outcome::MayHaveRun, error))
}
