use std::{fmt, time::SystemTime};

use biscuit_auth::error::{self, FailedCheck, Logic, RunLimit};
use meshling_identity::PeerId;
use meshling_wire::{Labels, Service};

use crate::{datalog, token::MAX_TASKS};

/// Why a credential or a request was turned down. The reason is for the local side: a caller
/// learns only that it was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// The bytes are not a Biscuit.
    #[error("the token is malformed: {0}")]
    Malformed(String),
    /// It comes from another mesh, or its key has retired.
    #[error("the token's signature is not from a trusted control-plane key")]
    Untrusted,
    /// It has been narrowed too often.
    #[error("the token has {0} appended blocks, over the limit of {MAX_TASKS}")]
    TooManyTasks(usize),
    /// Something other than a valid task was appended to it.
    #[error("appended block {block} of the token is not a task: {reason}")]
    InvalidTask {
        /// The block's position, from 1.
        block: usize,
        /// What is wrong with it.
        reason: String,
    },
    /// It would be valid for ever.
    #[error("the token has no expiration")]
    NoExpiry,
    /// It, or one of its tasks, has lapsed.
    #[error("the token expired at {}", Rfc3339(*.0))]
    Expired(SystemTime),
    /// It was issued to someone else.
    #[error("the token is not bound to peer {0}")]
    WrongPeer(PeerId),
    /// A standing credential was sent as a bearer token.
    #[error(
        "a member's or a router's own credential is no bearer token: narrow it to a task first"
    )]
    NotABearerToken,
    /// The service lets only some callers in from outside.
    #[error("the caller is not on the service's allow list")]
    NotOnAllowList,
    /// The control plane has banned the peer.
    #[error("peer {0} is banned")]
    Banned(PeerId),
    /// The control plane has revoked the token, or one that it was narrowed from.
    #[error("the token has been revoked")]
    Revoked,
    /// The credential lacks a role.
    #[error("the credential lacks the role {0}")]
    MissingRole(String),
    /// The credential lacks labels that the call requires.
    #[error("the credential lacks the required labels {0}")]
    MissingLabels(Labels),
    /// The credential lacks labels that this member requires of every provider.
    #[error("the credential lacks the labels {0} of this member's egress floor")]
    BelowEgressFloor(Labels),
    /// The request names no service.
    #[error("{0:?} is not a target: write mcp://, a2a://, inference:// or egress://, then a name")]
    InvalidTarget(String),
    /// A backend could resolve the path to somewhere else.
    #[error(
        "the path {0:?} is unsafe: it has a dot segment, an escaped separator or a forbidden character"
    )]
    UnsafePath(String),
    /// No grant covers the service.
    #[error("the caller has no grant for {0}: add it to allowed_services of one of its roles")]
    NoServiceGrant(String),
    /// The service is granted for other methods or paths only.
    #[error("the caller's http grant for {service} does not cover {action}")]
    NoHttpGrant {
        /// The service that is granted in part.
        service: String,
        /// What was asked.
        action: String,
    },
    /// No grant covers this provider, whose names are listed.
    #[error(
        "the caller has no grant for this provider: add {} to allowed_targets of one of its roles",
        if .0.is_empty() { "*".into() } else { .0.join(" or ") }
    )]
    NoTargetGrant(Vec<String>),
    /// The provider may not serve the service.
    #[error(
        "the provider is not granted serving {0}: add it to allowed_publish of one of its roles"
    )]
    NoPublishGrant(Service),
    /// The policy allows the request, but the token was narrowed to something else.
    #[error("the token is narrowed to the task {task:?}, which does not allow {action}")]
    OutsideTask {
        /// The name of the task.
        task: String,
        /// What was asked.
        action: String,
    },
    /// A Datalog check does not hold.
    #[error("a check failed: {0}")]
    FailedCheck(String),
    /// This member cannot say who it is, so it can allow nobody.
    #[error("this member's own credential is unusable: {0}")]
    OwnCredential(Box<Self>),
    /// The evaluation was cut short. This says nothing about the caller's rights.
    #[error("authorization stopped at its limit of {0}")]
    Limit(String),
    /// A rule cannot be evaluated, such as one that compares text with a number.
    #[error("a rule could not be evaluated: {0}")]
    Evaluation(String),
}

impl From<error::Token> for Denial {
    fn from(error: error::Token) -> Self {
        match error {
            error::Token::RunLimit(RunLimit::TooManyFacts) => {
                Self::Limit(format!("{} facts", datalog::MAX_FACTS))
            }
            error::Token::RunLimit(RunLimit::TooManyIterations) => {
                Self::Limit(format!("{} iterations", datalog::MAX_ITERATIONS))
            }
            error::Token::RunLimit(_) => Self::Limit("evaluation time".into()),
            error::Token::FailedLogic(
                Logic::Unauthorized { checks, .. } | Logic::NoMatchingPolicy { checks },
            ) => {
                let rules = checks.into_iter().map(|check| match check {
                    FailedCheck::Block(check) => check.rule,
                    FailedCheck::Authorizer(check) => check.rule,
                });
                Self::FailedCheck(rules.collect::<Vec<_>>().join("; "))
            }
            error::Token::Execution(cause) => Self::Evaluation(cause.to_string()),
            other => Self::Evaluation(other.to_string()),
        }
    }
}

/// Displays an instant as RFC 3339, in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Rfc3339(pub SystemTime);

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::try_from(self.0).unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}
