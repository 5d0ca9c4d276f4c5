//! An agent's errors, as each binding spells them.

use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    BoxError,
    error::{UNAVAILABLE, code},
};

/// Why a request was not carried out.
#[derive(Debug)]
pub(crate) struct Fault {
    code: i64,
    message: String,
    /// The status on either binding, for a fault that HTTP itself should know of.
    pub(super) status: Option<StatusCode>,
}

/// A2A's errors, each with its reason, and its status in HTTP and in gRPC.
const KINDS: [(i64, &str, u16, &str); 12] = [
    (code::TASK_NOT_FOUND, "TASK_NOT_FOUND", 404, "NOT_FOUND"),
    (code::TASK_NOT_CANCELABLE, "TASK_NOT_CANCELABLE", 400, "FAILED_PRECONDITION"),
    (code::NO_PUSH, "PUSH_NOTIFICATION_NOT_SUPPORTED", 400, "FAILED_PRECONDITION"),
    (code::UNSUPPORTED_OPERATION, "UNSUPPORTED_OPERATION", 400, "FAILED_PRECONDITION"),
    (code::CONTENT_TYPE_NOT_SUPPORTED, "CONTENT_TYPE_NOT_SUPPORTED", 400, "INVALID_ARGUMENT"),
    (code::NO_EXTENDED_CARD, "EXTENDED_AGENT_CARD_NOT_CONFIGURED", 400, "FAILED_PRECONDITION"),
    (code::EXTENSION_REQUIRED, "EXTENSION_SUPPORT_REQUIRED", 400, "FAILED_PRECONDITION"),
    (code::VERSION_NOT_SUPPORTED, "VERSION_NOT_SUPPORTED", 400, "FAILED_PRECONDITION"),
    (code::INVALID_PARAMS, "INVALID_PARAMS", 400, "INVALID_ARGUMENT"),
    (code::METHOD_NOT_FOUND, "METHOD_NOT_FOUND", 404, "NOT_FOUND"),
    (code::INTERNAL, "INTERNAL_ERROR", 500, "INTERNAL"),
    (code::BUSY, "AGENT_BUSY", 429, "RESOURCE_EXHAUSTED"),
];
const INVALID_REQUEST: (&str, u16, &str) = ("INVALID_REQUEST", 400, "INVALID_ARGUMENT");

impl Fault {
    pub(super) fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), status: None }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub(super) fn unsupported(message: &str) -> Self {
        Self::new(code::UNSUPPORTED_OPERATION, message)
    }

    pub(super) fn no_such_task() -> Self {
        Self::new(code::TASK_NOT_FOUND, "there is no such task")
    }

    /// Nothing was done, and another replica may do it.
    pub(super) fn unavailable(message: &str) -> Self {
        Self::new(code::BUSY, message).with_status(StatusCode::SERVICE_UNAVAILABLE)
    }

    /// The cause may name private addresses, so the caller is not told it.
    pub(super) fn of_store(error: BoxError) -> Self {
        tracing::error!(%error, "the task store failed");
        Self::new(code::INTERNAL, "the task store failed")
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status: Some(status), ..self }
    }

    pub(super) fn to_json_rpc(&self) -> Value {
        json!({"code": self.code, "message": self.message, "data": self.details()})
    }

    /// The status, and the body in the form of `google.rpc.Status`.
    pub(super) fn to_http_json(&self) -> (StatusCode, Value) {
        let (_, usual, name) = self.kind();
        let status = self.status.or(StatusCode::from_u16(usual).ok()).unwrap_or_default();
        let name = match status {
            StatusCode::SERVICE_UNAVAILABLE => "UNAVAILABLE",
            StatusCode::UNAUTHORIZED => "UNAUTHENTICATED",
            _ => name,
        };
        let error = json!({
            "code": status.as_u16(), "status": name, "message": self.message, "details": self.details(),
        });
        (status, json!({"error": error}))
    }

    fn details(&self) -> Value {
        let reason = match self.status {
            Some(StatusCode::SERVICE_UNAVAILABLE) => UNAVAILABLE,
            _ => self.kind().0,
        };
        let kind = "type.googleapis.com/google.rpc.ErrorInfo";
        json!([{"@type": kind, "reason": reason, "domain": "a2a-protocol.org"}])
    }

    fn kind(&self) -> (&'static str, u16, &'static str) {
        let known = KINDS.iter().find(|(code, ..)| *code == self.code);
        known.map_or(INVALID_REQUEST, |&(_, reason, status, name)| (reason, status, name))
    }
}
