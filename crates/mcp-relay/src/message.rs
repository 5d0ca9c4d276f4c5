//! A JSON-RPC message: its envelope is read, and the rest stays as its sender wrote it.

mod error;
mod methods;
mod outline;
mod read;

use serde_json::Value;

pub use self::error::RpcError;
pub(crate) use self::{
    methods::{
        ACKNOWLEDGED, CALL, CANCELLED, COMPLETE, DISCOVER, ELICIT, GET_PROMPT, INITIALIZE,
        INITIALIZED, LIST_ROOTS, LIST_TOOLS, LISTEN, LOG, PING, PROGRESS, READ, RESOURCE_FILTER,
        RESOURCE_UPDATED, ROOTS_CHANGED, SAMPLE, SET_LEVEL, SUBSCRIBE, TASK_RESULT, UNSUBSCRIBE,
        URL_NEEDED, VISIT_FINISHED, takes_input,
    },
    outline::Outline,
    read::{Malformed, Received, read_body, read_frame},
};
use crate::{Json, Object, json::escaped};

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
            Self::Response { answer: Err(error), .. } => (r#","error":"#, Some(error.members())),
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
