//! What every way of carrying a call shares.
//!
//! A failed call must answer one question: did it run? Meshling never resends a call that may
//! have. Each of its errors has an [`Outcome`], so that a program can follow the same rule.
//!
//! ```
//! use meshling_carrier::{CarrierError, Outcome};
//!
//! let error = CarrierError::new(Outcome::NeverSent, "no route to the provider");
//! assert!(!error.outcome().may_have_run());
//! ```
//!
//! [`Http`] is any service that carries HTTP requests, and [`Direct`] is the ordinary one.

mod body;
mod direct;
mod flight;
mod guard;
pub mod headers;
mod outcome;
pub mod retry;
mod service;
pub mod sse;
mod trace;
mod turn;
pub mod urls;

pub use body::{Body, BodyError, BoxError};
pub use direct::Direct;
pub use flight::{Flight, Flights};
pub use guard::PrivateAddress;
pub use outcome::{CarrierError, Outcome, excerpt, redacted, with_causes};
pub use service::{HeadTimeout, Http, HttpService};
pub use trace::Step;
pub use turn::{CORRELATION_ID, Turn};
