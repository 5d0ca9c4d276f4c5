//! Outside text, made fit for an error's message.

use std::error::Error;

/// The start of a peer's text, short enough for an error's message.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(text.as_ref()).trim().chars().take(300).collect()
}

/// A peer's text, without any of the `secrets` that it may quote.
pub fn redacted(text: String, secrets: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    secrets
        .into_iter()
        .filter(|secret| !secret.as_ref().is_empty())
        .fold(text, |text, secret| text.replace(secret.as_ref(), "***"))
}

/// An error's message followed by those of its sources. HTTP libraries keep the useful part,
/// such as "connection refused", at the end of that chain.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// What may be shown of a URL, valid or not: neither its user and password nor its query.
pub fn without_secrets(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    url.rsplit_once('@').map_or_else(|| url.into(), |(_, rest)| format!("…@{rest}"))
}
