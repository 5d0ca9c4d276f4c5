//! HTTP on a byte stream, cards, and the A2A client and agent.
#![allow(clippy::unwrap_used)]

mod agent;
mod cards;
mod client;
mod http1;
mod released;
#[path = "../../../../testdata/vectors.rs"]
#[allow(dead_code)]
mod vectors;
