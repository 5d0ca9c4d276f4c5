//! HTTP as a carrier of calls. [`Http`] is any service that carries requests, [`Direct`] is the
//! ordinary one, and a [`Body`] that is cut short is always an error.
//!
//! A carrier's error says whether its request may have run, and only one that cannot have is
//! [tried again](retry).

mod body;
mod direct;
mod guard;
pub mod headers;
pub mod retry;
mod routing;
mod service;
pub mod sse;
pub mod urls;

pub use body::{Body, BodyError, BoxError};
pub use direct::Direct;
pub use guard::PrivateAddress;
pub use meshling_flight::{Flight, Flights};
pub use meshling_outcome::{
    CallError, CarrierError, Outcome,
    text::{excerpt, redacted, with_causes},
};
pub use meshling_turn::{CALL_LOG, CORRELATION_ID, CallReport, Step, Turn};
pub use routing::{Replica, Routing};
pub use service::{HeadTimeout, Http, HttpService};
