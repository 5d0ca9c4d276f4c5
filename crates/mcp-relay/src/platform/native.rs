//! What only a system has: child processes, and the tokio runtime that rmcp's loop needs.

mod rmcp_handler;

use std::process::Command;

pub use self::rmcp_handler::serve;
use crate::{Error, FramedTransport, child};

pub(crate) fn start_child(command: Command, limit: usize) -> Result<FramedTransport, Error> {
    Ok(child::spawn(command.into(), None, limit)?.0)
}
