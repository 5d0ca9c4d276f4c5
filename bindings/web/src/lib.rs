//! The WebAssembly half of the npm package. It converts values, errors and cancellation, and the
//! API is in `ts/`. Whatever has a structure crosses as JSON text.
#![cfg(target_family = "wasm")]
#![allow(unreachable_pub, reason = "wasm-bindgen exports only what is `pub`")]
#![allow(missing_debug_implementations, unnameable_types, reason = "no Rust code uses this crate")]

mod a2a;
mod callback;
mod error;
mod handlers;
mod http;
mod logging;
mod mcp;
mod mesh;
mod operation;
mod values;
