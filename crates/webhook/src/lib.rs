//! Swarmd's signed webhooks. This needs no runtime and no HTTP server, and reads no clock: the
//! time is an argument.
//!
//! ```
//! use std::time::SystemTime;
//!
//! use meshling_webhook::{Event, Secret};
//!
//! let (secret, now) = (Secret::new("shared with the platform"), SystemTime::now());
//! let headers = secret.sign(&Event::McpGrantsChanged, b"{}", now);
//!
//! assert_eq!(secret.verify(&headers, b"{}", now)?.event(), &Event::McpGrantsChanged);
//! assert!(secret.verify(&headers, b"{ }", now).is_err());
//! # Ok::<_, meshling_webhook::Refusal>(())
//! ```

mod event;
mod replays;
mod signature;

pub use event::Event;
pub use replays::{Replays, Seen};
pub use signature::{Delivery, Refusal, Secret};
