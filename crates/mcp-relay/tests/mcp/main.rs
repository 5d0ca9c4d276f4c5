//! MCP on frames, and over HTTP.
#![allow(clippy::unwrap_used)]

mod children;
mod framed;
mod functions;
mod handlers;
mod json;
mod listing;
mod odd_http;
mod odd_messages;
mod pool;
mod proxy;
mod scripted;
mod serial;
mod serving;
mod streamable;
mod subscriptions;
mod tasks;
mod upstream;
