use meshling_carrier::CarrierError;

/// Why a step of OAuth failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// No answer came, or the address may not be dialed.
    #[error(transparent)]
    Unreachable(#[from] CarrierError),
    /// The provider is in trouble, which may pass.
    #[error("the authorization server answered with status {0}; try again later")]
    Unavailable(u16),
    /// The server does not say how to log in to it.
    #[error("{0} publishes no OAuth metadata")]
    NoMetadata(String),
    /// The metadata, or the way that the provider answered, would make a login unsafe.
    #[error("the login was stopped: {0}")]
    Unsafe(String),
    /// There is no client, and the provider registers none.
    #[error("{0} does not register clients: register one there yourself, and give its client ID")]
    NoClient(String),
    /// The provider does not offer the device grant.
    #[error("{0} does not offer a login on another device; log in with a browser")]
    NoDeviceGrant(String),
    /// The provider said no, with OAuth's error code.
    #[error("the authorization server refused: {code}{}", if description.is_empty() { String::new() } else { format!(" ({description})") })]
    Refused { code: String, description: String },
    /// The answer is not what OAuth says.
    #[error("the authorization server's answer is not usable: {0}")]
    BadAnswer(String),
}

impl Error {
    /// Whether the provider refused with this code, such as `invalid_client`.
    pub fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused { code: given, .. } if given == code)
    }
}
