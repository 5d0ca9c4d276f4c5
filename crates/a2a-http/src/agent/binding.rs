//! What JSON-RPC and HTTP+JSON do alike.

use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use meshling_carrier::{Outcome, sse};

use super::{Agent, operations::Output};
use crate::{Body, http1::json_response};

impl Agent {
    /// A request's JSON, or the status and the words to refuse it with.
    pub(super) async fn read_body(
        &self,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Bytes, (StatusCode, String)> {
        // A page on another site can post any other type without the browser asking first.
        let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let essence = media_type.and_then(|value| value.split(';').next()).unwrap_or_default();
        if !essence.trim().to_ascii_lowercase().ends_with("json") {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Send Content-Type: application/json".into(),
            ));
        }
        let limit = self.tasks().settings.limits.request_bytes();
        body.received(limit).await.map_err(|(status, error)| (status, error.to_string()))
    }
}

/// `wrap` puts the binding's envelope around each result.
pub(super) fn success(
    output: Output,
    wrap: impl Fn(String) -> String + Send + 'static,
) -> Response<Body> {
    match output {
        Output::Whole(result) => json_response(wrap(result)),
        Output::Events(results) => sse::respond_whole(results.into_iter().map(wrap)),
        Output::Stream(results) => sse::respond(results.map(wrap)),
    }
}

pub(super) fn failure(status: StatusCode, json: String) -> Response<Body> {
    let mut response = json_response(json);
    *response.status_mut() = status;
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert("retry-after", 1.into());
        // The next try should not come back to this replica on the same connection.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        // It lets a carrier tell its caller that another replica may be tried.
        response.extensions_mut().insert(Outcome::NeverSent);
    }
    response
}
