//! The runtime against a scripted platform on a paused clock, and against the stand-in on sockets.
#![allow(clippy::unwrap_used)]

mod admin;
mod agents;
mod catalog;
mod configuring;
mod fake;
mod registry;
mod stand_in;
mod tokens;
mod tools;
#[path = "../../../../testdata/vectors.rs"]
mod vectors;
