//! Bearer tokens. A [`BearerSource`] supplies them, [`send_authorized`] uses one and replaces it
//! once if it is refused, and [`Tokens`] is the source for OAuth client credentials.
//!
//! A [`Token`] has its [`Audience`] in its type, so one cannot be taken for another.
//!
//! ```
//! use meshling_tokens::{Audience, Client, Http, Token, Tokens};
//!
//! struct Billing;
//! impl Audience for Billing {
//!     const SCOPE: &str = "billing:read";
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let http = Http::default();
//! # let http = Http::new(tower::service_fn(async |_| {
//! #     Ok::<_, std::io::Error>(http::Response::new(r#"{"access_token": "t", "expires_in": 300}"#.into()))
//! # }));
//! let client = Client::new(http, "https://auth.example/token".parse()?, "my-id", "my-secret".into());
//! let tokens = Tokens::new(client, "https://billing.example");
//!
//! let token: Token<Billing> = tokens.get().await?;
//! assert_eq!(token.expose(), "t");
//! # Ok(()) }
//! ```

mod bearer;
mod cache;
mod client;

pub use bearer::{Bearer, BearerSource, buffered, send_authorized};
pub use cache::{Audience, Token, Tokens};
pub use client::{Client, Error};
pub use meshling_carrier::{Body, CallError, CarrierError, Http, HttpService, Outcome};
pub use secrecy::SecretString;
