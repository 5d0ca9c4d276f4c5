//! MCP on frames, and over HTTP.
#![allow(clippy::unwrap_used)]

mod framed;
mod pool;
mod streamable;
mod upstream;
