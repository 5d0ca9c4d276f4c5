//! Members on a development mesh, over real sockets.
#![allow(clippy::unwrap_used)]

mod accepting;
mod agents;
mod following;
mod joining;
mod routers;
mod support;
mod tools;
