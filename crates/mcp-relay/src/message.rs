//! A JSON-RPC message: its envelope is read, and the rest stays as its sender wrote it.

mod outline;
mod read;

use rmcp::{ErrorData, model::ErrorCode};
use serde_json::{Value, json};

pub(crate) use self::{
    outline::Outline,
    read::{Malformed, Received, read_body, read_frame},
};
use crate::{Error, Json, Object, json::escaped};

pub(crate) const CALL: &str = "tools/call";
pub(crate) const CANCELLED: &str = "notifications/cancelled";
pub(crate) const DISCOVER: &str = "server/discover";
pub(crate) const INITIALIZE: &str = "initialize";
pub(crate) const INITIALIZED: &str = "notifications/initialized";
pub(crate) const LIST_TOOLS: &str = "tools/list";
pub(crate) const PING: &str = "ping";
pub(crate) const PROGRESS: &str = "notifications/progress";
pub(crate) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

const LONGEST_ID: usize = 1024;
/// Room for the members before `params` or `result`, in bytes.
const USUAL_HEAD: usize = 96;

/// What a request is answered with.
pub(crate) type Answer = Result<Object, RpcError>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    Request {
        id: Id,
        method: String,
        params: Option<Object>,
    },
    Notification {
        method: String,
        params: Option<Object>,
    },
    /// An error has no ID if its sender could not read the request.
    Response {
        id: Option<Id>,
        answer: Answer,
    },
}

impl Message {
    pub(crate) fn notification(method: &str, params: Object) -> Self {
        Self::Notification { method: method.into(), params: unless_empty(params) }
    }

    pub(crate) fn request(id: Id, method: &str, params: Object) -> Self {
        Self::Request { id, method: method.into(), params: unless_empty(params) }
    }

    pub(crate) fn response(id: Id, answer: Answer) -> Self {
        Self::Response { id: Some(id), answer }
    }

    pub(crate) fn method(&self) -> Option<&str> {
        match self {
            Self::Request { method, .. } | Self::Notification { method, .. } => Some(method),
            Self::Response { .. } => None,
        }
    }

    pub(crate) fn params(&self) -> Option<&Object> {
        match self {
            Self::Request { params, .. } | Self::Notification { params, .. } => params.as_ref(),
            Self::Response { .. } => None,
        }
    }

    /// The request that this cancels, if it is a cancellation.
    pub(crate) fn cancelled(&self) -> Option<Id> {
        match self {
            Self::Notification { method, params } if method == CANCELLED => {
                Id::new(params.as_ref()?.get("requestId")?)
            }
            _ => None,
        }
    }

    /// The length of its JSON, in bytes.
    pub(crate) fn size(&self) -> usize {
        let (head, payload) = self.head_and_payload();
        head.len() + payload.map_or(0, Object::size) + 1
    }

    /// Its JSON, on one line.
    pub(crate) fn to_frame(&self) -> String {
        let (mut frame, payload) = self.head_and_payload();
        if let Some(payload) = payload {
            frame.reserve(payload.size() + "}\n".len());
            payload.write(&mut frame);
        }
        frame.push('}');
        // In JSON, a line break can only be spacing.
        if memchr::memchr2(b'\r', b'\n', frame.as_bytes()).is_some() {
            frame.retain(|character| !matches!(character, '\r' | '\n'));
        }
        frame
    }

    /// Only these members are written, so that no other parser can read the envelope otherwise.
    fn head_and_payload(&self) -> (String, Option<&Object>) {
        let mut head = String::with_capacity(USUAL_HEAD);
        head.push_str(r#"{"jsonrpc":"2.0""#);
        match self {
            Self::Request { id, .. } | Self::Response { id: Some(id), .. } => {
                head.extend([r#","id":"#, &id.0]);
            }
            Self::Response { id: None, .. } => head.push_str(r#","id":null"#),
            Self::Notification { .. } => {}
        }
        if let Some(method) = self.method() {
            head.extend([r#","method":""#, &escaped(method), "\""]);
        }
        let (name, payload) = match self {
            Self::Response { answer: Ok(result), .. } => (r#","result":"#, Some(result)),
            Self::Response { answer: Err(error), .. } => (r#","error":"#, Some(&error.0)),
            _ => (r#","params":"#, self.params()),
        };
        head.extend(payload.map(|_| name));
        (head, payload)
    }
}

fn unless_empty(params: Object) -> Option<Object> {
    Some(params).filter(|params| !params.is_empty())
}

/// A request's ID: the JSON of a number or a string.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(Box<str>);

impl Id {
    pub(crate) fn new(json: &Json) -> Option<Self> {
        let text = json.as_str();
        match text.bytes().next().filter(|_| text.len() <= LONGEST_ID)? {
            // The other side may spell its escapes differently when it answers.
            b'"' if text.contains('\\') => {
                Some(Self(json.parse::<Value>().ok()?.to_string().into()))
            }
            b'"' | b'-' | b'0'..=b'9' => Some(Self(text.into())),
            _ => None,
        }
    }

    /// The number that we gave a request. Some servers send 7 back as "7" or as 7.0.
    pub(crate) fn number(&self) -> Option<u64> {
        self.0.trim_matches('"').trim_end_matches(".0").parse().ok()
    }

    pub(crate) fn to_json(&self) -> Json {
        Json::from_valid(self.0.to_string())
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(number.to_string().into())
    }
}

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

    /// The request failed for a reason of the server's own.
    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorCode::INTERNAL_ERROR, message)
    }

    pub(crate) fn with_data(self, data: Value) -> Self {
        Self(self.0.with("data", data))
    }

    /// Gives a code and a message to an error that lacks them, such as a bare string.
    fn from_json(json: &Json) -> Self {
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
        let message = error.0.read("message").unwrap_or_default();
        Self::Rpc { code: error.code().0, message, data: error.0.read("data") }
    }
}
