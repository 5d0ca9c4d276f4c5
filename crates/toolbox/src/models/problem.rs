use http::{HeaderValue, Response, StatusCode, header};
use meshling_carrier::Body;
use serde_json::{Value, json};

/// An error in OpenAI's form.
pub(crate) struct Problem {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let error =
            json!({"message": self.message, "type": "invalid_request_error", "code": self.code});
        json_response(self.status, &json!({"error": error}))
    }
}

pub(super) fn json_response(status: StatusCode, body: &Value) -> Response<Body> {
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
