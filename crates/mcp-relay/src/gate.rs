//! Deciding each request of a session.

use rmcp::{
    ErrorData,
    model::{ErrorCode, Extensions},
};

use crate::{
    Object,
    message::{CALL, DISCOVER, INITIALIZE, LIST_TOOLS, Message, PING, Received, RpcError},
};

/// For a request that the caller may not make. The code is that of the Go node's gate.
pub(crate) const DENIED: i32 = 1001;
/// Our own, for a caller that is over its limits.
pub(crate) const BUSY: i32 = 1429;
/// Our own, for a service that takes no more requests.
pub(crate) const STOPPED: i32 = 1503;

/// Decides each request of a session. `()` lets them all through.
pub trait Gate: Send + Sync + 'static {
    /// Held until the request has been answered.
    type Pass: Send;

    /// Lets one request through, and may tell the handler about the caller in `extensions`.
    fn admit(
        &self,
        step: Step<'_>,
        extensions: &mut Extensions,
    ) -> impl Future<Output = Result<Self::Pass, Refusal>> + Send;
}

impl Gate for () {
    type Pass = ();

    async fn admit(&self, _: Step<'_>, _: &mut Extensions) -> Result<(), Refusal> {
        Ok(())
    }
}

/// What a request does, as far as a [`Gate`] cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step<'a> {
    /// `initialize`, `server/discover`, `ping` or `tools/list`.
    SetUp,
    /// `tools/call`, with the very name that the handler will see.
    Tool(&'a str),
    /// Any other method.
    Other,
    /// A notification, or an answer to the server's own request. It starts no work.
    Aside,
}

impl<'a> Step<'a> {
    /// `tool` is what [`tool_of`](Self::tool_of) found in the message.
    pub(crate) fn of(message: &Message, tool: Option<&'a str>) -> Self {
        match message {
            Message::Request { method, .. } => Self::of_request(method, tool),
            _ => Self::Aside,
        }
    }

    pub(crate) fn of_request(method: &str, tool: Option<&'a str>) -> Self {
        match (method, tool) {
            (_, Some(tool)) => Self::Tool(tool),
            (INITIALIZE | DISCOVER | PING | LIST_TOOLS, None) => Self::SetUp,
            _ => Self::Other,
        }
    }

    /// The tool that a `tools/call` names, or `None` for any other message.
    pub(crate) fn tool_of(message: &Message) -> Result<Option<String>, RpcError> {
        match message.method() {
            Some(CALL) => {
                message.params().and_then(only_name).map(Some).ok_or_else(|| unclear_call().into())
            }
            _ => Ok(None),
        }
    }
}

/// The name in a call, if no parser could find another. Some take the last of two, and Go's takes
/// `Name` for `name`.
pub(crate) fn only_name(params: &Object) -> Option<String> {
    let names = params.members().filter(|(member, _)| member.eq_ignore_ascii_case("name")).count();
    let name: String = serde_json::from_str(params.get("name")?.as_str()).ok()?;
    (names == 1 && !name.is_empty()).then_some(name)
}

pub(crate) fn unclear_call() -> ErrorData {
    ErrorData::invalid_params("tools/call needs one name, and arguments that are an object", None)
}

/// Why a [`Gate`] turned a request away. The session stays open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The caller may not do this. It is not told why.
    Denied,
    /// The caller is past the limit that this names.
    Busy(String),
    /// The service is finishing what it has begun. Another may take the request.
    Stopped,
}

/// A server's own error must not pass for the refusal on which a caller tries another server.
pub(crate) fn without_stopped_code(error: RpcError) -> RpcError {
    if error.code().0 == STOPPED { error.with_code(ErrorCode::INTERNAL_ERROR) } else { error }
}

pub(crate) fn without_stopped_answer(received: Received) -> Received {
    match received? {
        Message::Response { id, answer } => {
            Ok(Message::Response { id, answer: answer.map_err(without_stopped_code) })
        }
        other => Ok(other),
    }
}

impl From<Refusal> for ErrorData {
    fn from(refusal: Refusal) -> Self {
        let (code, message) = match refusal {
            Refusal::Denied => (DENIED, "task authorization denied".into()),
            Refusal::Busy(limit) => (BUSY, format!("too many requests: {limit}")),
            Refusal::Stopped => (STOPPED, "the service has stopped".into()),
        };
        Self::new(ErrorCode(code), message, None)
    }
}
