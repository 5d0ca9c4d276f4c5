//! Reading the answer to one request, from JSON or from a stream of events.

use std::{pin::pin, sync::atomic::Ordering, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt};
use http::Response;
use meshling_carrier::{Body, BodyError, CarrierError, Outcome, excerpt, sse};
use rmcp::{
    ErrorData,
    model::{CustomResult, ErrorCode, JsonRpcMessage, ServerJsonRpcMessage, ServerResult},
};
use serde_json::Value;
use tokio::time::timeout;

use super::{Call, Kind, Link, SESSION_ID};
use crate::{Error, MAX_MESSAGE};

const MAX_ERROR_BODY: usize = 64 * 1024;
/// A connection is reused only once its response has ended, which is just after the answer.
const STREAM_END: Duration = Duration::from_millis(25);

pub(super) async fn acknowledgement(response: Response<Body>) -> Result<(), Error> {
    let status = response.status();
    let body = short_body(response).await;
    if status.is_success() {
        Ok(())
    } else {
        Err(Error::Status { status: status.as_u16(), text: excerpt(body) })
    }
}

impl Link {
    pub(super) async fn read_answer(
        &self,
        call: &Call,
        response: Response<Body>,
    ) -> Result<(), Error> {
        let status = response.status();
        if !status.is_success() {
            let body = short_body(response).await;
            return match serde_json::from_slice::<Value>(&body) {
                Ok(json)
                    if json["jsonrpc"].is_string()
                        && json["error"].is_object()
                        && status.as_u16() == 400 =>
                {
                    self.deliver(self.answer(call, json)?).await
                }
                _ => Err(Error::Status { status: status.as_u16(), text: excerpt(body) }),
            };
        }
        if let Some(id) =
            response.headers().get(SESSION_ID).filter(|_| call.kind == Kind::Initialize)
        {
            let mut id = id.clone();
            id.set_sensitive(true);
            self.session_id.set(id).ok();
        }
        if sse::is_announced(response.headers()) {
            return self.read_events(call, response.into_body()).await;
        }
        let json = parse(&response.into_body().bytes(MAX_MESSAGE).await.map_err(broken)?)?;
        if !answers(call, &json) {
            return Err(Error::BadAnswer("it has another request's id".into()));
        }
        self.deliver(self.answer(call, json)?).await
    }

    async fn read_events(&self, call: &Call, body: Body) -> Result<(), Error> {
        let mut events = pin!(sse::read(body, MAX_MESSAGE));
        while let Some(event) = events.try_next().await.map_err(broken)? {
            let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
            let json = parse(data.as_bytes())?;
            if answers(call, &json) {
                return self.finish(self.answer(call, json)?, events).await;
            }
            // An answer to any other request has no business on this stream.
            if json["method"].is_string()
                && let Ok(message) = serde_json::from_value(json)
            {
                self.deliver(message).await?;
            }
        }
        Err(broken(BodyError::Cut("the stream ended before the answer".into())))
    }

    /// Waits for the stream's end before delivering, so that the next call finds its connection
    /// free, unless this server has shown that it would keep the caller waiting.
    async fn finish(&self, answer: ServerJsonRpcMessage, rest: impl Stream) -> Result<(), Error> {
        let drain = async {
            self.lingers.store(timeout(STREAM_END, rest.count()).await.is_err(), Ordering::Relaxed);
        };
        if self.lingers.load(Ordering::Relaxed) {
            tokio::join!(self.deliver(answer), drain).0
        } else {
            drain.await;
            self.deliver(answer).await
        }
    }

    fn answer(&self, call: &Call, mut json: Value) -> Result<ServerJsonRpcMessage, Error> {
        let error = &json["error"];
        if !error.is_null() {
            let code = error["code"].as_i64().and_then(|code| code.try_into().ok());
            let message =
                error["message"].as_str().or(error.as_str()).unwrap_or_default().to_owned();
            let error = ErrorData::new(
                code.map_or(ErrorCode::INTERNAL_ERROR, ErrorCode),
                message,
                error.get("data").cloned(),
            );
            return Ok(JsonRpcMessage::error(error, Some(call.id.clone())));
        }
        let result = json.get_mut("result").map(Value::take);
        let result = result
            .ok_or_else(|| Error::BadAnswer("it has neither a result nor an error".into()))?;
        if call.kind == Kind::Initialize
            && let Some(Ok(version)) = result["protocolVersion"].as_str().map(str::parse)
        {
            self.version.set(version).ok();
        }
        let result = match call.kind {
            Kind::Raw => ServerResult::CustomResult(CustomResult(result)),
            _ => serde_json::from_value(result)
                .map_err(|error| Error::BadAnswer(error.to_string()))?,
        };
        Ok(JsonRpcMessage::response(result, call.id.clone()))
    }

    async fn deliver(&self, message: ServerJsonRpcMessage) -> Result<(), Error> {
        self.incoming
            .send(message)
            .await
            .map_err(|_| broken(BodyError::Cut("the session was closed".into())))
    }
}

/// An error with no id is about the one request that its response belongs to.
fn answers(call: &Call, json: &Value) -> bool {
    let is_ours = json["id"] == call.id.clone().into_json_value();
    json["method"].is_null() && (is_ours || (json["id"].is_null() && !json["error"].is_null()))
}

fn parse(bytes: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::BadAnswer(format!("it is not JSON: {error}")))
}

async fn short_body(response: Response<Body>) -> bytes::Bytes {
    response.into_body().bytes(MAX_ERROR_BODY).await.unwrap_or_default()
}

fn broken(error: BodyError) -> Error {
    Error::Interrupted(CarrierError::new(Outcome::MayHaveRun, error))
}
