//! Members on a development mesh, over real sockets.
#![allow(clippy::unwrap_used)]

mod accepting;
mod agents;
mod following;
mod joining;
mod measuring;
mod naming;
mod outside;
mod routers;
mod serving;
mod support;
mod tools;
