//! Limits that hold for the whole process.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    time::Duration,
};

use anyhow::Result;
use meshling::mesh::Builder;
use meshling_mcp_relay::{MAX_MESSAGE, START_LIMIT};
use meshling_variables::Settings;

use crate::output::usage;

const MESSAGE_LIMIT: &str = "MESHLING_MESSAGE_LIMIT";
const START_TIMEOUT: &str = "MESHLING_START_TIMEOUT";

/// The largest MCP message, on all three ways and toward a harness.
pub(crate) fn message() -> Result<usize> {
    let bytes = Settings::process().parse(MESSAGE_LIMIT, "a number of bytes, 1 or more");
    Ok(bytes.map_err(usage)?.map_or(MAX_MESSAGE, NonZeroUsize::get))
}

/// How long an MCP server may take to start.
pub(crate) fn start() -> Result<Duration> {
    let seconds = Settings::process().parse(START_TIMEOUT, "a whole number of seconds, 1 or more");
    let seconds: Option<NonZeroU64> = seconds.map_err(usage)?;
    Ok(seconds.map_or(START_LIMIT, |seconds| Duration::from_secs(seconds.get())))
}

/// Gives a member both of those limits.
pub(crate) fn for_member(member: Builder) -> Result<Builder> {
    let message_limit = message()?;
    let start_limit = start()?;
    Ok(member.tune(|tuning| {
        tuning.message_limit = message_limit;
        tuning.start_limit = start_limit;
    }))
}

/// An error's text, with the variable to raise if it is about one of those limits.
pub(crate) fn with_setting(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    let is_late_start =
        |limit| text.contains(&format!("did not start: no answer within {limit:?}"));
    let variable = if message().is_ok_and(|bytes| text.contains(&format!("limit of {bytes}"))) {
        MESSAGE_LIMIT
    } else if start().is_ok_and(is_late_start) {
        START_TIMEOUT
    } else {
        return text;
    };
    if text.contains(variable) { text } else { format!("{text}; {variable} raises it") }
}

/// Each child server takes four descriptors, and the soft limit is often 1,024 or 256.
#[cfg(unix)]
pub(crate) fn raise_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // Children inherit it, and some close every descriptor up to it. macOS refuses the first.
    for wanted in [65_536, 10_240] {
        let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
        if current.is_none_or(|current| current >= wanted)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            return;
        }
    }
}

#[cfg(not(unix))]
pub(crate) fn raise_descriptors() {}
