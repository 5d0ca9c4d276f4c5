use std::time::Duration;

use meshling_outcome::{CarrierError, Outcome};

use crate::BodyError;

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
    /// The request or its response did not get through.
    #[error(transparent)]
    Carrier(#[from] CarrierError),
    /// The answer was an HTTP error.
    #[error("the agent answered with status {status}: {text}")]
    Status { status: u16, text: String },
    /// The answer was a JSON-RPC error.
    #[error("the agent answered with error {code}: {message}")]
    Rpc { code: i64, message: String },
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
    #[error("task {task_id} was started, but its end was not seen: {cause}")]
    Unfinished { task_id: String, cause: Box<Self> },
}

impl Error {
    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::InvalidUrl(_) | Self::NoInterface => Outcome::NeverSent,
            Self::Card(cause) => match **cause {
                Self::Status { status: 401 | 403 | 429, .. } => Outcome::Refused,
                Self::Carrier(ref error) if error.outcome() == Outcome::Refused => Outcome::Refused,
                _ => Outcome::NeverSent,
            },
            Self::Carrier(error) => error.outcome(),
            Self::Status { status: 300..=407 | 409..=499, .. } => Outcome::Refused,
            // All but "internal error" and "invalid agent response" are said before any work.
            Self::Rpc {
                code: -32700 | -32602..=-32600 | -32009..=-32007 | -32005..=-32001,
                ..
            } => Outcome::Refused,
            _ => Outcome::MayHaveRun,
        }
    }

    /// Whether sending the message again could make the agent act on it twice.
    pub fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }

    pub(crate) fn bad_answer(reason: impl ToString) -> Self {
        Self::BadAnswer(reason.to_string())
    }
}
