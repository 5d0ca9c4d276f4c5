//! The question that every failed call must answer: did it run?
//!
//! Meshling never resends a call that may have run. Each of its errors has an [`Outcome`], so
//! that a program can follow the same rule.
//!
//! ```
//! use meshling_outcome::{CarrierError, Outcome};
//!
//! let error = CarrierError::new(Outcome::NeverSent, "no route to the provider");
//! assert!(!error.outcome().may_have_run());
//! ```

use std::{error::Error, fmt, sync::Arc};

/// How far a failed call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The request did not leave this process. Sending it again is safe.
    NeverSent,
    /// The other side turned the request down without acting on it.
    Refused,
    /// The request left, and nothing says that it was not acted on.
    MayHaveRun,
}

impl Outcome {
    /// Whether sending the request again could make it run twice.
    pub fn may_have_run(self) -> bool {
        self == Self::MayHaveRun
    }
}

/// A failure of whatever carries a call, such as a mesh stream or an HTTP connection.
#[derive(Clone, Debug)]
pub struct CarrierError {
    outcome: Outcome,
    cause: Arc<dyn Error + Send + Sync>,
}

impl CarrierError {
    /// Wraps a carrier's own error.
    pub fn new(outcome: Outcome, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { outcome, cause: cause.into().into() }
    }

    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The carrier's own error, if it is an `E`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }
}

impl fmt::Display for CarrierError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for CarrierError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}

/// An error's message followed by those of its sources. HTTP libraries keep the useful part,
/// such as "connection refused", at the end of that chain.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
