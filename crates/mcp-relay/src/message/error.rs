use rmcp::{ErrorData, model::ErrorCode};
use serde_json::{Value, json};

use super::URL_NEEDED;
use crate::{Error, Json, Object, gate::without_stopped_code};

/// A JSON-RPC error, as its sender wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct RpcError(Object);

impl RpcError {
    pub(crate) fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self(Object::new().with("code", json!(code.0)).with("message", json!(message.to_string())))
    }

    /// The request's parameters are wrong.
    pub fn invalid_params(message: impl ToString) -> Self {
        Self::new(ErrorCode::INVALID_PARAMS, message)
    }

    /// There is no such method here.
    pub fn method_not_found(method: &str) -> Self {
        let method = meshling_carrier::excerpt(method);
        Self::new(ErrorCode::METHOD_NOT_FOUND, format!("there is no method {method:?}"))
    }

    /// There is no resource at `uri`.
    pub fn resource_not_found(uri: &str, message: impl ToString) -> Self {
        Self::new(ErrorCode::RESOURCE_NOT_FOUND, message).with_data(json!({"uri": uri}))
    }

    pub(crate) fn header_mismatch(name: &http::HeaderName) -> Self {
        Self::new(ErrorCode::HEADER_MISMATCH, format!("{name} does not match the body"))
    }

    /// Whether it asks the client to do something and try again, so that a model has no use for it.
    pub fn is_for_the_client(&self) -> bool {
        matches!(self.code(), URL_NEEDED | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY)
    }

    /// The request failed for a reason of the server's own.
    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorCode::INTERNAL_ERROR, message)
    }

    pub(crate) fn with_data(self, data: Value) -> Self {
        Self(self.0.with("data", data))
    }

    /// Gives a code and a message to an error that lacks them, such as a bare string.
    pub(crate) fn from_json(json: &Json) -> Self {
        let mut error = json.to_object().unwrap_or_default();
        if error.read::<i32>("code").is_none() {
            error.set("code", json!(ErrorCode::INTERNAL_ERROR.0));
        }
        if error.read::<String>("message").is_none() {
            error.set("message", json!(json.parse().unwrap_or_else(|_| json.to_string())));
        }
        Self(error)
    }

    pub(crate) fn code(&self) -> ErrorCode {
        self.0.read("code").map_or(ErrorCode::INTERNAL_ERROR, ErrorCode)
    }

    pub(crate) fn message(&self) -> String {
        self.0.read("message").unwrap_or_default()
    }

    pub(super) fn members(&self) -> &Object {
        &self.0
    }

    pub(crate) fn with_code(self, code: ErrorCode) -> Self {
        Self(self.0.with("code", json!(code.0)))
    }
}

impl From<ErrorData> for RpcError {
    fn from(error: ErrorData) -> Self {
        Self::from_json(&json!(error).into())
    }
}

impl From<RpcError> for Error {
    fn from(error: RpcError) -> Self {
        Self::Rpc { code: error.code().0, message: error.message(), data: error.0.read("data") }
    }
}

/// For passing on how another server has failed.
impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        match error {
            Error::Rpc { code, message, data } => {
                let error = without_stopped_code(Self::new(ErrorCode(code), message));
                match data {
                    Some(data) => error.with_data(data),
                    None => error,
                }
            }
            _ => Self::internal(error),
        }
    }
}
