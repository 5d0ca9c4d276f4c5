use std::time::Duration;

use meshling_carrier::{CallError, CarrierError, Outcome, urls::without_secrets};

use crate::{BodyError, Task};

/// JSON-RPC's error codes, and A2A's.
pub(crate) mod code {
    pub(crate) const PARSE: i64 = -32700;
    pub(crate) const INVALID_REQUEST: i64 = -32600;
    pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL: i64 = -32603;
    pub(crate) const TASK_NOT_FOUND: i64 = -32001;
    pub(crate) const TASK_NOT_CANCELABLE: i64 = -32002;
    pub(crate) const NO_PUSH: i64 = -32003;
    pub(crate) const UNSUPPORTED_OPERATION: i64 = -32004;
    pub(crate) const CONTENT_TYPE_NOT_SUPPORTED: i64 = -32005;
    pub(crate) const NO_EXTENDED_CARD: i64 = -32007;
    pub(crate) const EXTENSION_REQUIRED: i64 = -32008;
    pub(crate) const VERSION_NOT_SUPPORTED: i64 = -32009;
    /// Our own, for an agent that is at a limit.
    pub(crate) const BUSY: i64 = 1429;
}

/// Our own reason in an error, for an agent that has done nothing because it is closing, or has lost its store.
pub(crate) const UNAVAILABLE: &str = "AGENT_UNAVAILABLE";

/// Why an agent gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The text is not a URL that can be used.
    #[error("{0:?} is not a usable URL: write http(s)://host[:port][/path], with no user or query")]
    InvalidUrl(String),
    /// The agent's card could not be had, so nothing was sent to the agent.
    #[error("could not get the agent's card: {0}")]
    Card(Box<Self>),
    /// The card offers nothing that this client speaks.
    #[error("the agent's card offers no JSONRPC interface, and no HTTP+JSON one of A2A 1.x")]
    NoInterface,
    /// A key that should sign or verify cards cannot be read.
    #[error("the key is not usable: {0}")]
    InvalidKey(String),
    /// The card has no signature by a trusted key.
    #[error("the card is not signed by a trusted key, or was changed after it was signed")]
    Unverified,
    /// A push notification lacks the token that its agent was given.
    #[error("the notification does not carry the webhook's token")]
    WrongToken,
    /// The request or its response did not get through.
    #[error(transparent)]
    Carrier(#[from] CarrierError),
    /// The answer was an HTTP error.
    #[error("the agent answered with status {status}: {text}")]
    Status { status: u16, text: String },
    /// The answer was a JSON-RPC error.
    #[error("the agent answered with error {code}: {message}")]
    Rpc { code: i64, message: String, data: Option<serde_json::Value> },
    /// The answer was too long, or was cut short.
    #[error(transparent)]
    Body(#[from] BodyError),
    /// The answer is not A2A.
    #[error("the agent's answer is not usable: {0}")]
    BadAnswer(String),
    /// No answer came in time.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    /// The agent has the task, but its end was not seen. Waiting for it can be tried again.
    /// `latest` is the task as the last poll showed it.
    #[error("task {task_id} was started, but its end was not seen: {cause}")]
    Unfinished { task_id: String, latest: Option<Box<Task>>, cause: Box<Self> },
}

impl Error {
    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::InvalidUrl(_) | Self::NoInterface | Self::InvalidKey(_) | Self::Unverified => {
                Outcome::NeverSent
            }
            Self::WrongToken => Outcome::Refused,
            Self::Card(cause) => match **cause {
                Self::Status { status: 401 | 403 | 429, .. } => Outcome::Refused,
                Self::Carrier(ref error) if error.outcome() == Outcome::Refused => Outcome::Refused,
                _ => Outcome::NeverSent,
            },
            Self::Carrier(error) => error.outcome(),
            Self::Status { status, .. } => Outcome::of_status(*status),
            // All but "internal error" and "invalid agent response" are said before any work.
            Self::Rpc {
                code: -32700 | -32602..=-32600 | -32009..=-32007 | -32005..=-32001 | code::BUSY,
                ..
            } => Outcome::Refused,
            _ => Outcome::MayHaveRun,
        }
    }

    /// Whether sending the message again could make the agent act on it twice.
    pub fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }

    pub(crate) fn is_agent_unavailable(&self) -> bool {
        matches!(self, Self::Rpc { data: Some(data), .. } if data[0]["reason"] == UNAVAILABLE)
    }

    /// Whether the agent itself said that it has no such task, on either binding.
    pub(crate) fn is_task_not_found(&self) -> bool {
        match self {
            Self::Rpc { code, .. } => *code == code::TASK_NOT_FOUND,
            Self::Status { status, text } => *status == 404 && text.starts_with('{'),
            _ => false,
        }
    }

    pub(crate) fn invalid_url(url: &str) -> Self {
        Self::InvalidUrl(without_secrets(url))
    }

    pub(crate) fn bad_answer(reason: impl ToString) -> Self {
        Self::BadAnswer(reason.to_string())
    }
}

impl CallError for Error {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
    }
}
