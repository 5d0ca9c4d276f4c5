pub mod js;
mod lifecycle;
mod task;
pub mod time;

pub use lifecycle::resumed;
pub use task::{AbortOnDropHandle, Handle, JoinError, JoinHandle, spawn, spawn_blocking};
