//! Who may do what on an Agent Mesh. A [`Token`] verifies into a [`Verified`] credential, an
//! [`Authorizer`] decides a caller's [`Request`], and a [`Task`] narrows a token for a sub-task.
//! There is no I/O here, and the time is always an argument.
//!
//! ```
//! use std::time::SystemTime;
//! use meshling_authz::{Action, Authorizer, Policy, Request, Token};
//! use meshling_identity::{Identity, PublicKey};
//! # use biscuit_auth::{Biscuit, KeyPair};
//! # let control_plane = KeyPair::new();
//! # let keys = [PublicKey::from_raw(&control_plane.public().to_bytes())?];
//! # let mint = |peer, facts: &str| -> Result<Token, Box<dyn std::error::Error>> {
//! #     let code = format!("expiration(9000-01-01T00:00:00Z); node(\"{peer}\"); client_peer_id(\"{peer}\"); {facts}");
//! #     Ok(Token::from(Biscuit::builder().code(code)?.build(&control_plane)?.to_vec()?))
//! # };
//! # let (caller, provider) = (Identity::generate().peer_id(), Identity::generate().peer_id());
//! # let (token, own_token) = (mint(caller, "role(\"dev\"); target_unrestricted(true);")?, mint(provider, "")?);
//!
//! let policy = Policy::parse([r#"granted_service_exact("mcp", "calc") <- role("dev")"#])?;
//! let authorizer = Authorizer::new(&keys, &own_token, policy);
//!
//! let calc = Request::new(&token, caller, Action::mcp("mcp://calc"));
//! assert_eq!(authorizer.authorize(&calc, SystemTime::now())?.roles(), ["dev"]);
//!
//! let vault = Request::new(&token, caller, Action::mcp("mcp://vault"));
//! let denial = authorizer.authorize(&vault, SystemTime::now()).unwrap_err();
//! assert!(denial.to_string().contains("no grant for mcp://vault"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod allow_list;
mod authorizer;
mod datalog;
mod denial;
mod memory;
mod policy;
mod program;
mod task;
mod token;
mod verified;

#[rustfmt::skip]
#[path = "generated/baseline.rs"]
mod baseline;

pub use action::Action;
pub use allow_list::{AllowList, AllowListError};
pub use authorizer::{Authorizer, Request};
pub use denial::{Denial, Rfc3339};
pub use meshling_identity::{PeerId, PublicKey};
pub use meshling_wire::{Labels, Service};
pub use policy::{Policy, PolicyError};
pub use task::{Task, TaskError, TaskRule};
pub use token::Token;
pub use verified::Verified;
