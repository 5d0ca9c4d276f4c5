//! Limits that hold for the whole process.

use std::num::NonZeroUsize;

use anyhow::Result;
use meshling_mcp_relay::MAX_MESSAGE;
use meshling_variables::Settings;

use crate::output::usage;

/// The largest MCP message, on all three ways and toward a harness.
pub(crate) fn message() -> Result<usize> {
    let bytes = Settings::process().parse("MESHLING_MESSAGE_LIMIT", "a number of bytes, 1 or more");
    Ok(bytes.map_err(usage)?.map_or(MAX_MESSAGE, NonZeroUsize::get))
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
