//! Tasks, timers and the time of day. On a system these are tokio's own items. In WebAssembly they
//! have the same names, and run on JavaScript's event loop.
//!
//! ```
//! use std::time::Duration;
//!
//! use meshling_runtime::{spawn, time::timeout};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
//! let sum = timeout(Duration::from_secs(1), spawn(async { 2 + 3 })).await??;
//! assert_eq!(sum, 5);
//! # Ok::<_, Box<dyn std::error::Error>>(()) })?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
#[cfg_attr(target_family = "wasm", path = "web/mod.rs")]
mod platform;

#[cfg(target_family = "wasm")]
pub use platform::js;
pub use platform::{
    AbortOnDropHandle, Handle, JoinError, JoinHandle, resumed, spawn, spawn_blocking, time,
};
