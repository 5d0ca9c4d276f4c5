//! A failed call must answer one question: did it run? Meshling never resends a call that may
//! have. Each of its call errors is a [`CallError`] with an [`Outcome`], so that a program can
//! follow the same rule.
//!
//! ```
//! use meshling_outcome::{CallError, CarrierError, Outcome};
//!
//! fn is_safe_to_resend(error: &dyn CallError) -> bool {
//!     !error.may_have_run()
//! }
//!
//! assert!(is_safe_to_resend(&CarrierError::new(Outcome::NeverSent, "no route to the provider")));
//! assert!(!is_safe_to_resend(&CarrierError::new(Outcome::MayHaveRun, "the stream was reset")));
//! ```

pub mod text;

use std::{error::Error, fmt, sync::Arc};

/// The error of a call to a tool, an agent or a model, on any of the three ways.
pub trait CallError: Error + Send + Sync + 'static {
    /// How far the call got.
    fn outcome(&self) -> Outcome;

    /// Whether calling again could make it run twice.
    fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }
}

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
    /// What an HTTP status that is not a success says of its request.
    pub fn of_status(status: u16) -> Self {
        match status {
            // A server answers a POST that it has acted on with 303, or an older one with 302.
            302 | 303 | 408 => Self::MayHaveRun,
            300..=499 => Self::Refused,
            _ => Self::MayHaveRun,
        }
    }

    /// Whether sending the request again could make it run twice.
    pub fn may_have_run(self) -> bool {
        self == Self::MayHaveRun
    }
}

/// A failure of whatever carries a call, such as a stream or an HTTP connection.
#[derive(Clone, Debug)]
pub struct CarrierError {
    outcome: Outcome,
    is_lasting: bool,
    cause: Arc<dyn Error + Send + Sync>,
}

impl CarrierError {
    /// Wraps a carrier's own error.
    pub fn new(outcome: Outcome, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { outcome, is_lasting: false, cause: cause.into().into() }
    }

    /// Marks a failure that waiting will not mend, such as a wrong setting.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { is_lasting: true, ..self }
    }

    /// Whether trying again soon is pointless.
    pub fn is_lasting(&self) -> bool {
        self.is_lasting || self.outcome == Outcome::Refused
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

impl CallError for CarrierError {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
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
