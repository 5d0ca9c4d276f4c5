use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use meshling_authz::Denial;
use meshling_wire::LabelError;

use crate::state::platform;

/// Why a member could not enroll, resume or refresh.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// A setting is missing, or makes no sense.
    #[error("{0}")]
    Config(String),
    /// The labels to enroll with are not well formed.
    #[error(transparent)]
    Labels(#[from] LabelError),
    /// There is nothing to resume, and nothing to enroll with.
    #[error(
        "{why}, so a token is needed to enroll: give a bootstrap token or a JWT, as AGENTMESH_BOOTSTRAP_TOKEN_PATH and AGENTMESH_JWT_PATH do, or log in with `meshling enroll --browser`"
    )]
    TokenNeeded { why: String },
    /// The bootstrap token or JWT could not be had.
    #[error("could not read the token from {from}: {reason}")]
    TokenUnreadable { from: String, reason: String },
    /// The mesh's identity provider failed, or refused.
    #[error("could not log in: {0}")]
    Login(#[from] meshling_oauth::Error),
    /// No answer came from the control plane.
    #[error("could not reach the control plane at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    /// The control plane answered with an HTTP error.
    #[error("the control plane refused {endpoint} with status {status}: {}", if message.is_empty() && *status == 404 { "check its URL" } else { message })]
    Refused { endpoint: &'static str, status: u16, message: String },
    /// The control plane, or its operator, turned the enrollment down.
    #[error("the control plane rejected the enrollment: {0}")]
    Rejected(String),
    /// The answer is not what the protocol says.
    #[error("the control plane's answer to {endpoint} is not usable: {reason}")]
    BadAnswer { endpoint: &'static str, reason: String },
    /// The control plane issued a credential that does not verify. The old one is kept.
    #[error("the control plane issued an unusable credential: {0}")]
    BadCredential(Denial),
    /// The control plane no longer honours the saved credential.
    #[error("credential retired: {0}; enroll again with a new bootstrap token, a JWT or a login")]
    CredentialRetired(String),
    /// The control plane has only keys that this member does not know, and its keys are pinned.
    #[error(
        "{0}, and its keys are pinned; if that is expected, start once without pin_keys or MESHLING_PIN_KEYS"
    )]
    KeysReplaced(String),
    /// A state file does not parse. It has been left as it was.
    #[error("{} is damaged: {reason}; restore it, or move it away to enroll again", path.display())]
    DamagedState { path: PathBuf, reason: String },
    /// Another member is using the state directory.
    #[error("the state directory {} is in use by {}", .0.display(), platform::IN_USE_BY)]
    StateInUse(PathBuf),
    /// The state directory could not be read or written.
    #[error("could not {action} {}: {cause}", path.display())]
    Storage { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    /// The async runtime is shutting down.
    #[error("the runtime stopped before the work was done")]
    Interrupted,
}

impl Error {
    pub(crate) fn storage(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Storage { action, path: path.into(), cause: cause.into() }
    }

    pub(crate) fn bad_answer(endpoint: &'static str, reason: impl ToString) -> Self {
        Self::BadAnswer { endpoint, reason: reason.to_string() }
    }
}
