//! A pool of PostgreSQL connections, as each of Meshling's stores opens one.

use std::sync::Arc;

use deadpool_postgres::Manager;
pub use deadpool_postgres::Pool;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::{Config, NoTls, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Why there is no pool. It never quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL cannot be read.
    #[error("its URL must be like postgresql://user:password@host/database")]
    Url,
    /// The URL has a parameter, or a value of one, that the driver does not know.
    #[error("its URL is not usable: {0}")]
    Parameter(String),
    /// This machine's TLS or runtime is not set up for it.
    #[error("{0}")]
    SetUp(String),
}

/// A pool of up to `size` connections, which are opened when they are needed.
///
/// `sslmode=require`, like `verify-full`, also verifies the server against the system's roots. Without it, there is no TLS.
pub async fn pool(url: &str, size: usize) -> Result<Pool, Error> {
    let config = read(url.trim())?;
    let manager = match config.get_ssl_mode() {
        // The system's certificates are read from disk.
        SslMode::Require => {
            Manager::new(config, tokio::task::spawn_blocking(tls).await.map_err(set_up)??)
        }
        _ => Manager::new(config, NoTls),
    };
    Pool::builder(manager).max_size(size).build().map_err(set_up)
}

fn read(url: &str) -> Result<Config, Error> {
    url.replace("sslmode=verify-full", "sslmode=require").parse().map_err(
        |error: tokio_postgres::Error| {
            // In any other form, what the driver takes for a parameter may be half of a password.
            let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            cause
                .filter(|cause| is_url && cause.contains("option"))
                .map_or(Error::Url, Error::Parameter)
        },
    )
}

fn tls() -> Result<MakeRustlsConnect, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier);
    Ok(MakeRustlsConnect::new(builder.map_err(set_up)?.with_no_client_auth()))
}

fn set_up(cause: impl ToString) -> Error {
    Error::SetUp(cause.to_string())
}
