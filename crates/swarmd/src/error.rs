use meshling_a2a_http as a2a;
use meshling_carrier::{CallError, CarrierError, Outcome, excerpt};
use meshling_mcp_relay as mcp;
use uuid::Uuid;

use crate::TokenError;

/// Why something on Swarmd failed. An MCP or A2A client's error converts into this, which brings
/// out a cause such as [`NotSubscribed`](Self::NotSubscribed).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// A setting is missing or wrong.
    #[error("{0}")]
    Config(String),
    /// The runtime has no credentials yet.
    #[error(
        "this agent has no Swarmd credentials yet: start it with its AGENT_ID and CLIENT_SECRET variables, or configure it"
    )]
    NotConfigured,
    /// No token could be had.
    #[error(transparent)]
    Token(#[from] TokenError),
    /// A new token was refused too.
    #[error("Swarmd refused a new token; check that its two URLs are of one environment")]
    Authentication,
    /// The URL is not the platform's, so it gets no token.
    #[error(
        "{0} is not at Swarmd's origin, and gets no token; to send it one, use Builder::trust_origin"
    )]
    ForeignOrigin(String),
    /// The registry answered with an HTTP error.
    #[error("Swarmd answered with status {status}: {}", excerpt(body))]
    Api { status: u16, body: String },
    /// The relay has no grant of this MCP server to this agent.
    #[error("this agent is not subscribed to the MCP server {0}; an operator must grant it")]
    NotSubscribed(Uuid),
    /// Nothing of this name has been granted.
    #[error("this agent has no {kind} called {name:?}; it has {known:?}")]
    Unknown { kind: &'static str, name: String, known: Vec<String> },
    /// The answer is not what the platform documents.
    #[error("Swarmd's answer is not usable: {0}")]
    BadAnswer(String),
    /// The request or its response did not get through.
    #[error(transparent)]
    Carrier(CarrierError),
    /// An MCP server failed, with a JSON-RPC error for one.
    #[error(transparent)]
    Mcp(mcp::Error),
    /// An agent failed, or its task did not end in time.
    #[error(transparent)]
    Agent(a2a::Error),
    /// The port could not be opened.
    #[error("could not listen on {address}: {cause}")]
    Listen { address: String, cause: String },
}

impl Error {
    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Authentication | Self::NotSubscribed(_) => Outcome::Refused,
            Self::Api { status, .. } => Outcome::of_status(*status),
            Self::BadAnswer(_) => Outcome::MayHaveRun,
            Self::Token(error) => error.outcome(),
            Self::Carrier(error) => error.outcome(),
            Self::Mcp(error) => error.outcome(),
            Self::Agent(error) => error.outcome(),
            _ => Outcome::NeverSent,
        }
    }

    /// Whether calling again could make it run twice.
    pub fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }

    /// For a client that knows only carriers. Whatever was worth retrying has been retried.
    pub(crate) fn carried(self) -> CarrierError {
        CarrierError::new(self.outcome(), self).lasting()
    }
}

impl CallError for Error {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
    }
}

impl From<Error> for CarrierError {
    fn from(error: Error) -> Self {
        error.carried()
    }
}

impl From<CarrierError> for Error {
    fn from(error: CarrierError) -> Self {
        error.downcast_ref().cloned().unwrap_or(Self::Carrier(error))
    }
}

impl From<mcp::Error> for Error {
    fn from(error: mcp::Error) -> Self {
        if let mcp::Error::Carrier(error) = error { error.into() } else { Self::Mcp(error) }
    }
}

impl From<a2a::Error> for Error {
    fn from(error: a2a::Error) -> Self {
        let own = |error: &a2a::Error| match error {
            a2a::Error::Carrier(error) => error.downcast_ref().cloned(),
            _ => None,
        };
        let cause = if let a2a::Error::Card(cause) = &error { own(cause) } else { own(&error) };
        cause.unwrap_or(Self::Agent(error))
    }
}
