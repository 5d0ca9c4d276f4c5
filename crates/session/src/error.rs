use std::time::Duration;

use meshling_authz::{Denial, TaskError};
use meshling_carrier::{CallError, CarrierError, Outcome};
use meshling_host::Host;
use meshling_identity::PeerId;
use meshling_runtime::time::timeout;
use meshling_wire::{LabelError, Service, ServiceError, frame::FrameError, path::PathError};

/// Why something on the mesh did not work.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// Enrolling, resuming, or asking the control plane.
    #[error(transparent)]
    Enroll(#[from] meshling_enroll::Error),
    /// Some text does not name a service.
    #[error(transparent)]
    Service(#[from] ServiceError),
    /// Some labels are not well formed.
    #[error(transparent)]
    Labels(#[from] LabelError),
    /// A request's path is unsafe, or names no service.
    #[error(transparent)]
    Path(#[from] PathError),
    /// A token could not be narrowed.
    #[error(transparent)]
    Task(#[from] TaskError),
    /// A peer, a URL or a setting makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// One attempt at a connection or a stream failed.
    #[error(transparent)]
    Connect(#[from] meshling_host::Error),
    /// No router is in reach. Each one that was tried is listed with its failure.
    #[error("no router could be joined{}", listed(.0, "the control plane lists none that fits"))]
    NoRouter(Vec<(PeerId, Self)>),
    /// Every way to a peer failed.
    #[error("could not reach peer {peer}{}", listed(attempts, "no router is joined"))]
    Unreachable { peer: PeerId, attempts: Vec<(String, Self)> },
    /// Nobody serves this, or each provider that was tried failed.
    #[error("no provider of {service} could be used{}", listed(attempts, "none has announced it"))]
    NoProvider { service: Service, attempts: Vec<(PeerId, Self)> },
    /// The peer did not accept this member's credential, or its request.
    #[error("peer {peer} refused: {reason}")]
    Refused { peer: PeerId, reason: String },
    /// This member does not accept the peer's credential, and has sent it no request.
    #[error("peer {peer} is not trusted: {denial}")]
    Untrusted { peer: PeerId, denial: Denial },
    /// The peer's answer in a handshake or a lookup could not be read.
    #[error("peer {peer} broke the protocol: {cause}")]
    Protocol { peer: PeerId, cause: FrameError },
    /// A router's directory gave an error.
    #[error("the directory refused: {0}")]
    Directory(String),
    /// The control plane has banned this very member.
    #[error("this member, {0}, is banned; an operator must lift the ban")]
    Banned(PeerId),
    /// A step before the request took too long.
    #[error("could not {step} within {limit:?}")]
    TimedOut { step: &'static str, limit: Duration },
    /// An MCP session did not start.
    #[error(transparent)]
    Mcp(#[from] meshling_mcp_relay::Error),
    /// An HTTP request got no response.
    #[error(transparent)]
    Http(#[from] CarrierError),
    /// This member may not announce the service.
    #[error("{0}")]
    NotGranted(Denial),
    /// This member already serves something under that name.
    #[error("this member already serves {0}; stop that first, or pick another name")]
    AlreadyServed(Service),
    /// Nobody could reach what was to be served.
    #[error("this member joined with calls_only, so it cannot be called")]
    CallsOnly,
    /// The member has left the mesh.
    #[error("this member has left the mesh")]
    Closed,
}

impl Error {
    /// How far the call got.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Http(error) => error.outcome(),
            Self::Mcp(error) => error.outcome(),
            Self::Refused { .. } => Outcome::Refused,
            Self::NoProvider { attempts, .. }
                if attempts.iter().any(|(_, error)| error.outcome() == Outcome::Refused) =>
            {
                Outcome::Refused
            }
            _ => Outcome::NeverSent,
        }
    }

    /// Whether sending the request again could make it run twice.
    pub fn may_have_run(&self) -> bool {
        self.outcome().may_have_run()
    }

    /// Leaves out whatever `denial` quotes of the peer's token, since a model may read the error.
    pub(crate) fn untrusted(peer: PeerId, mut denial: Denial) -> Self {
        if let Denial::Malformed(reason) | Denial::InvalidTask { reason, .. } = &mut denial {
            tracing::debug!(%peer, reason, "a peer's token could not be read");
            *reason = "it could not be read".into();
        }
        Self::Untrusted { peer, denial }
    }
}

impl CallError for Error {
    fn outcome(&self) -> Outcome {
        Self::outcome(self)
    }
}

impl From<Error> for CarrierError {
    fn from(error: Error) -> Self {
        // Or an agent's client would go on polling through a member that has closed.
        let is_lasting = matches!(error, Error::Closed);
        let carried = Self::new(error.outcome(), error);
        if is_lasting { carried.lasting() } else { carried }
    }
}

pub(crate) type Flights<K, V> = meshling_carrier::Flights<K, V, Error>;

pub(crate) fn check_open(host: &Host) -> Result<(), Error> {
    if host.is_stopped() { Err(Error::Closed) } else { Ok(()) }
}

pub(crate) async fn within<T>(
    limit: Duration,
    step: &'static str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or(Err(Error::TimedOut { step, limit }))
}

fn listed(attempts: &[(impl std::fmt::Display, Error)], otherwise: &str) -> String {
    let each: Vec<_> = attempts.iter().map(|(what, error)| format!("{what}: {error}")).collect();
    if each.is_empty() { format!(": {otherwise}") } else { format!(" ({})", each.join("; ")) }
}
