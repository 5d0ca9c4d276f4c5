//! Choosing among the replicas of a service, for a carrier that can.

use std::sync::Arc;

/// In a response's extensions: the replica that answered, by a name of its carrier's choosing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica(pub Arc<str>);

/// In a request's extensions: which replica should get it. A carrier with no choice ignores this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Any, so that the load is spread.
    Spread,
    /// This one, and another only if this one is gone or turns the request away.
    Prefer(Replica),
    /// None of these.
    Except(Vec<Replica>),
}
