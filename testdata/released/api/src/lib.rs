//! Every public item of the release, used in every way that it allowed.
//!
//! An error in this crate means that a user's program would break too. Mend the API and leave this
//! crate alone: add, move with a re-export, or deprecate, but never remove.
#![allow(warnings, clippy::all, reason = "only errors count")]

include!("crates.rs");
