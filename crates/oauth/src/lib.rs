//! OAuth as MCP prescribes it, from a server's URL to its tokens. It stores nothing.
//!
//! [`Web::discover`] finds a server's [`Provider`], which can register a [`Client`] and start a
//! [`Login`], in a browser or on another device. The [`Grant`] that a login leaves says how to
//! refresh and revoke its [`Tokens`]. With no person, use [`Provider::client_credentials`] or [`Provider::jwt_bearer`].
//!
//! ```
//! use meshling_oauth::Challenge;
//!
//! let header = r#"Bearer error="insufficient_scope", scope="files:read files:write""#;
//! let headers = [(http::header::WWW_AUTHENTICATE, header.parse()?)].into_iter().collect();
//!
//! let challenge = Challenge::of(&headers).ok_or("no challenge")?;
//! assert!(challenge.wants_more_scope() && challenge.scopes == ["files:read", "files:write"]);
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod challenge;
mod client;
mod device;
mod discovery;
mod dpop;
mod error;
mod grant;
#[cfg_attr(not(target_family = "wasm"), path = "keys/native.rs")]
#[cfg_attr(target_family = "wasm", path = "keys/web.rs")]
mod keys;
mod login;
mod quirks;
mod signing;
mod unattended;
mod web;

pub use challenge::Challenge;
pub use client::{AuthMethod, Client, ClientAssertion};
pub use device::DeviceLogin;
pub use discovery::{Allowances, Provider, covers};
pub use dpop::DpopKey;
pub use error::{Error, RefreshFailure};
pub use grant::{Grant, Tokens};
pub use login::{Callback, Login};
pub use meshling_carrier::{CarrierError, Http};
pub use quirks::RevocationReach;
pub use signing::SigningKey;
pub use web::Web;
