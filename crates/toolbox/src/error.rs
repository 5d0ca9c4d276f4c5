use std::{path::PathBuf, sync::Arc, time::Duration};

use meshling_a2a_http as a2a;
use meshling_carrier::{CallError, CarrierError, Outcome};
use meshling_mcp_relay as mcp;

/// Why a tool could not be listed or called.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The catalogue has no tool of this name.
    #[error("there is no tool {name:?}{}", nearest.as_ref().map(|name| format!("; did you mean {name}?")).unwrap_or_default())]
    Unknown { name: String, nearest: Option<String> },
    /// No server has a prompt of this name, or the filters leave it out.
    #[error("there is no prompt {0:?}")]
    UnknownPrompt(String),
    /// No server is known to have a resource at this URI, or the filters leave it out.
    #[error("there is no resource {0:?}")]
    UnknownResource(String),
    /// The tool, prompt or resource is not as it was pinned.
    #[error("{0} has changed since it was pinned, and is held until it is approved")]
    Held(String),
    /// The tool's server failed when it was last asked, so this call was not tried.
    #[error("{group} is unavailable, so the call was not sent: {}", cause.without_outcome())]
    Unavailable { group: String, cause: Arc<Self> },
    /// A source or a server has missed the deadline. It is still being waited for.
    #[error("no answer within {0:?}")]
    Late(Duration),
    /// The server takes each user's own credential, and no user was named.
    #[error("it takes each user's own login, so name the user")]
    NeedsUser,
    /// The file of pins could not be used.
    #[error("the pins in {} cannot be used: {reason}", path.display())]
    Pins { path: PathBuf, reason: String },
    /// The toolbox cannot be served as asked.
    #[error("{0}")]
    Serve(String),
    /// A source failed. Its own error is inside.
    #[error(transparent)]
    Carrier(#[from] CarrierError),
    /// An MCP server failed.
    #[error(transparent)]
    Mcp(#[from] mcp::Error),
    /// An agent failed.
    #[error(transparent)]
    Agent(#[from] a2a::Error),
}

impl Error {
    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Carrier(error) => error.outcome(),
            Self::Mcp(error) => error.outcome(),
            Self::Agent(error) => error.outcome(),
            _ => Outcome::NeverSent,
        }
    }

    /// Whether calling again could make the tool run twice.
    pub fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }

    /// What went wrong with an earlier request, without the words on whether that one may have run.
    fn without_outcome(&self) -> String {
        match self {
            Self::Mcp(mcp::Error::TimedOut { limit, .. }) => Self::Late(*limit).to_string(),
            Self::Mcp(mcp::Error::Interrupted(cause)) => cause.to_string(),
            other => other.to_string(),
        }
    }

    /// A model would otherwise simply try again.
    pub(crate) fn for_a_model(&self) -> String {
        let warning = match self {
            Self::Mcp(mcp::Error::TimedOut { sent: true, .. }) => ": check before you retry",
            _ if self.may_have_run() => " (it may have run: check before you retry)",
            _ => "",
        };
        match self {
            Self::Mcp(mcp::Error::Rpc { data: Some(data), .. }) if !data.is_null() => {
                format!("{self}{warning}\n{data}")
            }
            _ => format!("{self}{warning}"),
        }
    }

    /// Whether access is denied, as opposed to the server being busy or broken.
    pub(crate) fn is_denial(&self) -> bool {
        match self {
            Self::Carrier(error) | Self::Mcp(mcp::Error::Carrier(error)) => {
                error.outcome() == Outcome::Refused
            }
            Self::Mcp(error) => error.is_denied(),
            _ => false,
        }
    }
}

impl CallError for Error {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
    }
}
