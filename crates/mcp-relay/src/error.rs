use std::time::Duration;

use meshling_carrier::{CallError, CarrierError, Outcome, redacted};

use crate::{
    MAX_MESSAGE,
    gate::{BUSY, DENIED, STOPPED},
};

const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

/// Why an MCP call gave no result.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The carrier could not reach the server, or was turned away.
    #[error(transparent)]
    Carrier(#[from] CarrierError),
    /// The server did not complete `initialize`.
    #[error("the MCP session did not start: {0}")]
    Initialize(String),
    /// The arguments are not a JSON object.
    #[error("a tool's arguments must be a JSON object: {0}")]
    Arguments(String),
    /// The request is too large to send.
    #[error("the request is {0} bytes, over the limit of {MAX_MESSAGE} for an MCP message")]
    TooLarge(usize),
    /// The request is too large to send, by a limit other than [`MAX_MESSAGE`].
    #[error("the request is {size} bytes, over the limit of {limit} for an MCP message")]
    OverLimit { size: usize, limit: usize },
    /// The session had ended before the request could go.
    #[error("the MCP session has ended")]
    Closed,
    /// The session that this client held has ended, and the server's state with it. The request was
    /// not sent, and the next one goes to a new session.
    #[error("the server's session was replaced, so its state is lost; this request was not sent")]
    SessionReplaced,
    /// The server answered with a JSON-RPC error.
    #[error("the server answered with error {code}: {message}")]
    Rpc { code: i32, message: String, data: Option<serde_json::Value> },
    /// The server answered with an HTTP error.
    #[error("the server answered with status {status}: {text}")]
    Status { status: u16, text: String },
    /// The request left, and the session ended before its answer came.
    #[error("outcome unknown: the call was sent, but {0}")]
    Interrupted(CarrierError),
    /// No answer came in time. A request that had left has been cancelled.
    #[error("no answer within {limit:?}{}", if *sent { "; the call may have run" } else { "; the call was not sent" })]
    TimedOut { limit: Duration, sent: bool },
    /// The answer is not what MCP, or the type asked for, says.
    #[error("the server's answer is not usable: {0}")]
    BadAnswer(String),
    /// The server asked a question that the client's handlers could not answer.
    #[error("the server's request {method:?} was not answered: {reason}")]
    Unanswered { method: String, reason: String },
    /// The tool ran and reported a failure.
    #[error("the tool failed: {0}")]
    Tool(String),
}

impl Error {
    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Carrier(error) => error.outcome(),
            Self::Initialize(_) | Self::Arguments(_) | Self::TooLarge(_) | Self::Closed => {
                Outcome::NeverSent
            }
            Self::OverLimit { .. } | Self::SessionReplaced | Self::TimedOut { sent: false, .. } => {
                Outcome::NeverSent
            }
            Self::Status { status, .. } => Outcome::of_status(*status),
            Self::Rpc {
                code: DENIED | BUSY | STOPPED | INVALID_REQUEST | METHOD_NOT_FOUND | INVALID_PARAMS,
                ..
            } => Outcome::Refused,
            _ => Outcome::MayHaveRun,
        }
    }

    /// Whether the server said that this caller may not do this.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Rpc { code: DENIED, .. } | Self::Status { status: 401 | 403, .. })
    }

    /// Whether the server turned the request away because it is stopping. Another may take it.
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Rpc { code: STOPPED, .. })
    }

    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Rpc { code: BUSY, .. })
    }

    pub(crate) fn is_unknown_method(&self) -> bool {
        matches!(self, Self::Rpc { code: METHOD_NOT_FOUND, .. })
    }

    /// For the failure of a later step of a call, after an earlier one has reached the tool.
    pub(crate) fn after_running(self) -> Self {
        if self.may_have_run() {
            self
        } else {
            Self::Interrupted(CarrierError::new(Outcome::MayHaveRun, self))
        }
    }

    pub(crate) fn too_large(size: usize, limit: usize) -> Self {
        if limit == MAX_MESSAGE { Self::TooLarge(size) } else { Self::OverLimit { size, limit } }
    }

    /// Takes each of `secrets` out of what the server said.
    #[must_use]
    pub fn redacted(self, secrets: &[String]) -> Self {
        let clean = |text: String| redacted(text, secrets);
        match self {
            Self::Rpc { code, message, data } => {
                let data = data.and_then(|data| clean(data.to_string()).parse().ok());
                Self::Rpc { code, message: clean(message), data }
            }
            Self::Initialize(reason) => Self::Initialize(clean(reason)),
            Self::BadAnswer(reason) => Self::BadAnswer(clean(reason)),
            Self::Status { status, text } => Self::Status { status, text: clean(text) },
            other => other,
        }
    }

    /// Whether calling again could make the tool run twice.
    pub fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }
}

impl CallError for Error {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
    }
}
