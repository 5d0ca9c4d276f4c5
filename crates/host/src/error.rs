use std::time::Duration;

use meshling_identity::PeerId;
use meshling_runtime::time::timeout;
use meshling_wire::frame::FrameError;

/// Why a connection or a stream could not be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The address is on a transport that this host lacks.
    #[error("{0} is not an address that this build can use")]
    UnsupportedAddress(String),
    /// A step of connecting failed.
    #[error("could not {step}: {cause}")]
    Failed { step: &'static str, cause: String },
    /// A step of connecting took too long.
    #[error("could not {step} within {limit:?}")]
    TimedOut { step: &'static str, limit: Duration },
    /// Someone else is at that address.
    #[error("expected peer {expected}, but {found} answered")]
    WrongPeer { expected: PeerId, found: PeerId },
    /// This host's gate keeps the peer out.
    #[error("connections with peer {0} are not allowed")]
    Gated(PeerId),
    /// A relay said no.
    #[error("the relay answered {0}")]
    RelayRefused(&'static str),
    /// A relay's answer could not be read.
    #[error(transparent)]
    Frame(#[from] FrameError),
    /// The connection, or the whole host, has closed.
    #[error("the connection has closed")]
    Closed,
}

impl Error {
    pub(crate) fn failed<E: ToString>(step: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Failed { step, cause: cause.to_string() }
    }
}

/// Bounds one step.
pub(crate) async fn within<T>(
    limit: Duration,
    step: &'static str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or(Err(Error::TimedOut { step, limit }))
}
