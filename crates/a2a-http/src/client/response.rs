//! Reading an agent's response, on either binding.

use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{Response, StatusCode, header};
use meshling_carrier::{excerpt, sse, urls};
use serde_json::Value;
use url::Url;

use crate::{Body, Error, card::text, error::code};

pub(super) type Results = BoxStream<'static, Result<Value, Error>>;

pub(super) enum Answer {
    Whole(Value),
    /// The first, and the rest.
    Events(Option<Value>, Results),
}

impl Answer {
    pub(super) fn whole(self) -> Result<Value, Error> {
        match self {
            Self::Whole(result) => Ok(result),
            Self::Events(..) => Err(Error::bad_answer("it is a stream")),
        }
    }

    pub(super) fn first(&self) -> Option<&Value> {
        match self {
            Self::Whole(result) => Some(result),
            Self::Events(first, _) => first.as_ref(),
        }
    }

    pub(super) fn into_results(self) -> Results {
        match self {
            Self::Whole(result) => stream::iter([Ok(result)]).boxed(),
            Self::Events(first, rest) => stream::iter(first.map(Ok)).chain(rest).boxed(),
        }
    }
}

pub(super) async fn read(
    response: Response<Body>,
    is_json_rpc: bool,
    limit: usize,
) -> Result<Answer, Error> {
    let status = response.status();
    if status.is_success() && sse::is_announced(response.headers()) {
        let events = json_events(response.into_body(), limit);
        let mut results = events.map(move |json| result_of(json?, is_json_rpc)).fuse().boxed();
        // Some servers send a refusal as the first event.
        return Ok(Answer::Events(results.try_next().await?, results));
    }
    check_not_redirected(&response)?;
    let body = response.into_body().bytes(limit).await?;
    match serde_json::from_slice::<Value>(&body) {
        Ok(json) if status.is_success() || is_said_in_json_rpc(status, &json) => {
            result_of(json, is_json_rpc).map(Answer::Whole)
        }
        Err(_) if status.is_success() && body.is_empty() && !is_json_rpc => {
            Ok(Answer::Whole(Value::Null))
        }
        Err(error) if status.is_success() => {
            Err(Error::bad_answer(format!("it is not JSON: {error}")))
        }
        _ => Err(status_error(status, &body)),
    }
}

/// Starlette does that for an app under a path. No other redirect is followed, since it could lead
/// a message or a credential elsewhere.
pub(super) fn asks_for_a_final_slash(url: &Url, response: &Response<Body>) -> bool {
    matches!(response.status().as_u16(), 307 | 308)
        && location(response)
            .and_then(|location| url.join(location).ok())
            .is_some_and(|target| target.path().strip_suffix('/') == Some(url.path()))
}

pub(super) fn check_not_redirected(response: &Response<Body>) -> Result<(), Error> {
    let Some(location) = location(response).filter(|_| response.status().is_redirection()) else {
        return Ok(());
    };
    let text =
        format!("it redirects to {}, which is not followed", urls::without_secrets(location));
    Err(status_error(response.status(), text.as_bytes()))
}

fn location(response: &Response<Body>) -> Option<&str> {
    response.headers().get(header::LOCATION)?.to_str().ok()
}

/// Any other status says more about what happened than its body can.
fn is_said_in_json_rpc(status: StatusCode, json: &Value) -> bool {
    let is_error = json["jsonrpc"].is_string() && json["error"].is_object();
    match status.as_u16() {
        400 | 404 => is_error,
        503 => is_error && json["error"]["code"] == code::BUSY,
        _ => false,
    }
}

fn json_events(body: Body, limit: usize) -> impl Stream<Item = Result<Value, Error>> {
    sse::read(body, limit).err_into().try_filter_map(async |event| {
        let data = event.data.filter(|data| !data.trim().is_empty());
        data.map(|data| serde_json::from_str(&data).map_err(Error::bad_answer)).transpose()
    })
}

fn result_of(mut json: Value, is_json_rpc: bool) -> Result<Value, Error> {
    if let Some(error) = json.get("error").filter(|error| error.is_object()) {
        let message = excerpt(text(error.get("message")));
        let code = error["code"].as_i64().unwrap_or(code::INTERNAL);
        return Err(Error::Rpc { code, message, data: error.get("data").cloned() });
    }
    let is_envelope = json["jsonrpc"].is_string();
    match json.get_mut("result") {
        // The official 0.3 server leaves out a result that is null.
        None if is_json_rpc && is_envelope => Ok(Value::Null),
        Some(result) if is_json_rpc => Ok(result.take()),
        None if is_json_rpc => Err(Error::bad_answer("it has neither a result nor an error")),
        _ => Ok(json),
    }
}

pub(super) fn status_error(status: StatusCode, body: &[u8]) -> Error {
    Error::Status { status: status.as_u16(), text: excerpt(body) }
}
