//! The limits on MCP servers that the environment can set.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    time::Duration,
};

use meshling_credentials::Credentials;
use meshling_mcp_relay::{self as mcp, MAX_MESSAGE, Session, SessionBuilder};

use crate::Error;

const START_TIMEOUT: &str = "MESHLING_START_TIMEOUT";
const MESSAGE_LIMIT: &str = "MESHLING_MESSAGE_LIMIT";

/// The settings for a session with the server `id`. A variable that is set wrongly is an error.
pub(crate) fn session_builder(
    credentials: &Credentials,
    id: &str,
) -> Result<SessionBuilder, Error> {
    let settings = credentials.variables().settings();
    let unusable = |error| Error::unusable(id, error);
    let mut builder = Session::builder();
    let bytes = settings.parse(MESSAGE_LIMIT, "a number of bytes, 1 or more");
    if let Some(bytes) = bytes.map_err(unusable)? {
        builder = builder.message_limit(NonZeroUsize::get(bytes));
    }
    let seconds = settings.parse(START_TIMEOUT, "a whole number of seconds, 1 or more");
    if let Some(seconds) = seconds.map_err(unusable)? {
        builder = builder.start_limit(Duration::from_secs(NonZeroU64::get(seconds)));
    }
    Ok(builder)
}

/// Names the variable to raise, if a server was too slow to start.
pub(crate) fn with_setting(error: mcp::Error) -> mcp::Error {
    match error {
        mcp::Error::Initialize(reason) if reason.starts_with("no answer within") => {
            mcp::Error::Initialize(format!("{START_TIMEOUT} has passed: {reason}"))
        }
        other => other,
    }
}

/// The largest body of a request to the API.
pub(crate) fn message_limit(credentials: &Credentials) -> usize {
    credentials.variables().parse(MESSAGE_LIMIT).map_or(MAX_MESSAGE, NonZeroUsize::get)
}
