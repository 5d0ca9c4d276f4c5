//! Making sense of the response to one request.

use http::{Response, StatusCode};
use meshling_carrier::{Body, BodyError, CarrierError, Outcome, excerpt, sse};
use rmcp::{
    ErrorData,
    model::{CustomResult, ErrorCode, JsonRpcMessage, ServerJsonRpcMessage, ServerResult},
};
use serde_json::{Value, json};

use super::{Call, DISCOVER, INITIALIZE, Link, SESSION_ID};
use crate::{Error, MAX_MESSAGE};

const MAX_ERROR_BODY: usize = 64 * 1024;

pub(crate) async fn acknowledgement(response: Response<Body>) -> Result<(), Error> {
    let (status, body) = short(response).await;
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
        if let Some(id) = response.headers().get(SESSION_ID).filter(|_| call.method == INITIALIZE) {
            let mut id = id.clone();
            id.set_sensitive(true);
            self.session_id.set(id).ok();
        }
        let json = if !response.status().is_success() {
            refusal(call, response).await
        } else if sse::is_announced(response.headers()) {
            return self.read_events(call, response.into_body()).await;
        } else {
            whole(call, response).await
        };
        let json = json.or_else(|error| match error {
            // Each older server has its own way to turn the probe down.
            Error::Status { status: 400 | 404..=406 | 415 | 422 | 500 | 501, .. }
            | Error::BadAnswer(_)
                if call.method == DISCOVER =>
            {
                Ok(json!({"error": {"code": ErrorCode::METHOD_NOT_FOUND}}))
            }
            error => Err(error),
        })?;
        self.deliver(self.answer(call, json)?).await
    }

    pub(super) fn answer(
        &self,
        call: &Call,
        mut json: Value,
    ) -> Result<ServerJsonRpcMessage, Error> {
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
            return Ok(JsonRpcMessage::error(crate::gate::not_ours(error), Some(call.id.clone())));
        }
        let result = json.get_mut("result").map(Value::take);
        let mut result = result
            .ok_or_else(|| Error::BadAnswer("it has neither a result nor an error".into()))?;
        match &*call.method {
            INITIALIZE => {
                let version =
                    result["protocolVersion"].as_str().and_then(|version| version.parse().ok());
                version.map(|version| self.version.set(version));
            }
            // A server that answers anything with an empty result is an older one too.
            DISCOVER if !result["supportedVersions"].is_array() => {
                return self.answer(call, json!({"error": {"code": ErrorCode::METHOD_NOT_FOUND}}));
            }
            "tools/list" if self.version.get().is_none() => self.mirrors.lock().learn(&mut result),
            _ => {}
        }
        let result = match call.is_raw {
            true => ServerResult::CustomResult(CustomResult(result)),
            false => serde_json::from_value(result)
                .map_err(|error| Error::BadAnswer(error.to_string()))?,
        };
        Ok(JsonRpcMessage::response(result, call.id.clone()))
    }

    pub(super) async fn deliver(&self, message: ServerJsonRpcMessage) -> Result<(), Error> {
        self.incoming
            .send(message)
            .await
            .map_err(|_| broken(BodyError::Cut("the session was closed".into())))
    }
}

async fn whole(call: &Call, response: Response<Body>) -> Result<Value, Error> {
    let json = parse(&response.into_body().bytes(MAX_MESSAGE).await.map_err(broken)?)?;
    if answers(call, &json) {
        Ok(json)
    } else {
        Err(Error::BadAnswer("it has another request's id".into()))
    }
}

/// A JSON-RPC error may come with status 400. Any other status says more than its body can.
async fn refusal(call: &Call, response: Response<Body>) -> Result<Value, Error> {
    let (status, body) = short(response).await;
    let is_rpc = |json: &Value| json["jsonrpc"].is_string() && json["error"].is_object();
    let json = parse(&body).ok().filter(|json| {
        status == StatusCode::BAD_REQUEST && is_rpc(json) && call.method != INITIALIZE
    });
    json.ok_or_else(|| Error::Status { status: status.as_u16(), text: excerpt(body) })
}

/// An error with no id is about the one request that its response belongs to.
pub(super) fn answers(call: &Call, json: &Value) -> bool {
    let is_ours = json["id"] == call.id.clone().into_json_value();
    json["method"].is_null() && (is_ours || (json["id"].is_null() && !json["error"].is_null()))
}

pub(super) fn parse(bytes: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::BadAnswer(format!("it is not JSON: {error}")))
}

async fn short(response: Response<Body>) -> (StatusCode, bytes::Bytes) {
    (response.status(), response.into_body().bytes(MAX_ERROR_BODY).await.unwrap_or_default())
}

pub(super) fn broken(error: BodyError) -> Error {
    Error::Interrupted(CarrierError::new(Outcome::MayHaveRun, error))
}
