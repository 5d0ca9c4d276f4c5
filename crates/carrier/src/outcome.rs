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
    /// What an HTTP status that is not a success says of its request.
    pub fn of_status(status: u16) -> Self {
        if matches!(status, 300..=407 | 409..=499) { Self::Refused } else { Self::MayHaveRun }
    }
    /// Whether sending the request again could make it run twice.
    pub fn may_have_run(self) -> bool {
        self == Self::MayHaveRun
    }
}

/// A failure of whatever carries a call, such as a mesh stream or an HTTP connection.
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

/// The start of a peer's text, short enough for an error's message.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(text.as_ref()).trim().chars().take(300).collect()
}

/// A peer's text, without any of the `secrets` that it may quote.
pub fn redacted(text: String, secrets: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    secrets
        .into_iter()
        .filter(|secret| !secret.as_ref().is_empty())
        .fold(text, |text, secret| text.replace(secret.as_ref(), "***"))
}

/// An error's message followed by those of its sources. HTTP libraries keep the useful part,
/// such as "connection refused", at the end of that chain.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
