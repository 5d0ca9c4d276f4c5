//! HTTP on a byte stream, cards, and the A2A client and agent.
#![allow(clippy::unwrap_used)]

mod agent;
mod cards;
mod client;
mod discovery;
mod draining;
mod http1;
mod protocol;
mod push;
mod released;
mod replicas;
mod signatures;
mod support;
#[path = "../../../../testdata/vectors.rs"]
#[allow(dead_code)]
mod vectors;
