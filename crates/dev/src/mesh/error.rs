use meshling_identity::PeerId;

/// Why the mesh could not start, or could not do what its operator asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy is not valid.
    #[error("the policy is not valid: {0}")]
    Policy(String),
    /// The peer is not waiting for approval.
    #[error("peer {0} has no pending enrollment")]
    NotPending(PeerId),
    /// The peer has no enrollment.
    #[error("peer {0} is not enrolled")]
    NotEnrolled(PeerId),
    /// The peer is not one of this mesh's own routers.
    #[error("{0} is not one of this mesh's routers")]
    NoSuchRouter(PeerId),
    /// A token could not be made or read.
    #[error("{0}")]
    Token(String),
    /// The control plane could not listen.
    #[error("could not listen on loopback: {0}")]
    Listen(#[from] std::io::Error),
    /// A router could not start.
    #[error(transparent)]
    Router(#[from] meshling_host::Error),
    /// A member could not join, or serve.
    #[error(transparent)]
    Member(#[from] meshling_session::Error),
}
