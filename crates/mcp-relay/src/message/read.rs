//! Reading messages as leniently as the official clients do. One that cannot be read costs only
//! the request that it belongs to.

use rmcp::model::ErrorCode;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{Id, Message, Outline, RpcError};
use crate::{
    Json, Object,
    json::{Members, with_null_for_nan},
};

const LARGEST_BATCH: usize = 1024;
/// Text of up to this length is not worth copying out of.
const PADDING: usize = 4096;

pub(crate) type Received = Result<Message, Malformed>;

/// Something that is not a message, and what could be made out of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Malformed {
    /// The other side's request that this was meant to be.
    pub(crate) request: Option<Id>,
    /// Our request that this was meant to answer.
    pub(crate) answers: Option<Id>,
    pub(crate) code: ErrorCode,
    /// Such as "is not JSON".
    pub(crate) fault: String,
}

impl Malformed {
    /// The error for its sender. It has no ID if none could be found.
    pub(crate) fn refusal(&self) -> Message {
        let error = RpcError::new(self.code, format!("the message {}", self.fault));
        Message::Response { id: self.request.clone(), answer: Err(error) }
    }

    /// An error that takes the place of an answer that cannot be passed on.
    pub(crate) fn substitute(&self) -> Option<Message> {
        let error = RpcError::internal(format!("the answer {}", self.fault));
        Some(Message::response(self.answers.clone()?, Err(error)))
    }
}

/// The messages in one frame or line of a shared stream: one, or each of a batch. A message must
/// have its `jsonrpc` member, which tells it from a log line that happens to be JSON.
pub(crate) fn read_frame(bytes: Vec<u8>) -> Vec<Received> {
    read(bytes, true)
}

/// The messages in an HTTP body or event, where nothing else is expected.
pub(crate) fn read_body(bytes: Vec<u8>) -> Vec<Received> {
    read(bytes, false)
}

fn read(bytes: Vec<u8>, needs_version: bool) -> Vec<Received> {
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    let text = Json::from_valid(text);
    if let Ok(message) = parse(&text, needs_version) {
        return vec![Ok(without_padding(message, text.as_str().len()))];
    }
    let repaired = with_null_for_nan(text.as_str().trim_start_matches('\u{feff}').trim());
    let repaired = Json::from_valid(repaired);
    let read_one = |text: &Json| {
        let text = &tidied_answer(text).unwrap_or_else(|| text.clone());
        let message = parse(text, needs_version);
        message.map(|message| without_padding(message, repaired.as_str().len())).map_err(|fault| {
            let mut outline = Outline::default();
            outline.feed(text.as_str().as_bytes());
            outline.into_malformed(fault.code(), fault.describe(), needs_version)
        })
    };
    match repaired.to_items().filter(|batch| (1..=LARGEST_BATCH).contains(&batch.len())) {
        Some(batch) => batch.iter().map(read_one).collect(),
        None => vec![read_one(&repaired)],
    }
}

/// A message keeps the text that it was read from, yet budgets count only its own size.
fn without_padding(message: Message, read_from: usize) -> Message {
    if read_from <= PADDING || read_from <= 2 * message.size() {
        return message;
    }
    parse(&Json::from_valid(message.to_frame()), false).unwrap_or(message)
}

/// An answer with only the last of each member that counts. The official clients overlook the rest.
fn tidied_answer(text: &Json) -> Option<Json> {
    let given = text.to_object().filter(|given| given.get("method").is_none_or(Json::is_null))?;
    let mut answer = Object::new();
    for name in ["jsonrpc", "id", "result", "error"] {
        if let Some(value) = given.get(name) {
            answer.set(name, value.clone());
        }
    }
    answer.get("result").or(answer.get("error")).is_some().then(|| answer.into())
}

/// A repeated member is an error, since parsers differ on which one counts.
#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<IgnoredAny>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<Members<'a>>,
    #[serde(borrow)]
    result: Option<Members<'a>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn parse(text: &Json, needs_version: bool) -> Result<Message, Fault> {
    // serde would fill the envelope from an array too.
    if !text.as_str().trim_ascii_start().starts_with('{') {
        return Err(Fault::Envelope("is not a JSON object"));
    }
    let envelope: Envelope<'_> = serde_json::from_str(text.as_str()).map_err(Fault::Json)?;
    if needs_version && envelope.jsonrpc.is_none() {
        return Err(Fault::Envelope("has no `jsonrpc` member"));
    }
    let id = envelope.id.map(|id| Id::new(&text.part(id)));
    let id = id.map(|id| id.ok_or(Fault::Envelope("has an ID that is no short number or string")));
    let id = id.transpose()?;
    if let Some(method) = envelope.method {
        let params = envelope.params.map(|members| text.object_of(members));
        return Ok(match id {
            Some(id) => Message::Request { id, method, params },
            None => Message::Notification { method, params },
        });
    }
    let answer = match (envelope.error, envelope.result) {
        (Some(error), _) => Err(RpcError::from_json(&text.part(error))),
        (None, Some(result)) => Ok(text.object_of(result)),
        (None, None) => return Err(Fault::Envelope("has no method, result or error")),
    };
    Ok(Message::Response { id, answer })
}

enum Fault {
    Json(serde_json::Error),
    Envelope(&'static str),
}

impl Fault {
    fn code(&self) -> ErrorCode {
        match self {
            Self::Json(error) if error.is_data() => ErrorCode::INVALID_PARAMS,
            Self::Json(_) => ErrorCode::PARSE_ERROR,
            Self::Envelope(_) => ErrorCode::INVALID_REQUEST,
        }
    }

    fn describe(&self) -> String {
        match self {
            // serde's own words would quote the text, which may be long or secret.
            Self::Json(error) if error.is_data() => {
                "has a member that is repeated or of the wrong type".into()
            }
            Self::Json(error) => format!("is not JSON: {error}"),
            Self::Envelope(fault) => (*fault).into(),
        }
    }
}
