//! Limits that hold for the whole process.

use std::num::NonZeroUsize;

use anyhow::Result;
use meshling_mcp_relay::MAX_MESSAGE;
use meshling_variables::Settings;

use crate::output::usage;

const MESSAGE_LIMIT: &str = "MESHLING_MESSAGE_LIMIT";

/// The largest MCP message, on all three ways and toward a harness.
pub(crate) fn message() -> Result<usize> {
    let bytes = Settings::process().parse(MESSAGE_LIMIT, "a number of bytes, 1 or more");
    Ok(bytes.map_err(usage)?.map_or(MAX_MESSAGE, NonZeroUsize::get))
}

/// An error's text, with the variable to raise if it is about the limit for a message.
pub(crate) fn with_setting(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    let names_it = message().is_ok_and(|bytes| text.contains(&format!("limit of {bytes}")));
    if names_it { format!("{text}; {MESSAGE_LIMIT} raises it") } else { text }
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
