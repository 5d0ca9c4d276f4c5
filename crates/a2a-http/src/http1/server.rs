//! The server's side of HTTP/1.1. hyper's reads the system's clock at every poll, which panics in
//! WebAssembly, so there a smaller one stands in. The tests hold the two to the same answers.

#[cfg(not(target_family = "wasm"))]
pub(crate) mod hyper;
#[cfg(any(test, target_family = "wasm"))]
mod portable;
#[cfg(test)]
mod tests;

use std::time::Duration;

#[cfg(not(target_family = "wasm"))]
pub(super) use self::hyper::serve;
#[cfg(target_family = "wasm")]
pub(super) use self::portable::serve;
use super::{IDLE_TIMEOUT, REQUEST_HEAD_TIMEOUT};

/// Whether a stream may carry another request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reuse {
    Never,
    UntilIdle,
}

impl Reuse {
    /// How long the head of the next request may take.
    fn head_timeout(self) -> Duration {
        match self {
            Self::Never => REQUEST_HEAD_TIMEOUT,
            Self::UntilIdle => IDLE_TIMEOUT,
        }
    }
}
