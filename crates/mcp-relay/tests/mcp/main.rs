//! MCP on frames, and over HTTP.
#![allow(clippy::unwrap_used)]

mod children;
mod framed;
mod json;
mod listing;
mod odd_http;
mod odd_messages;
mod pool;
mod serving;
mod streamable;
mod upstream;
