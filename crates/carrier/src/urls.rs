//! URLs that come from outside.

pub use meshling_outcome::text::without_secrets;
use url::{Host, Url};

/// `text`, if it is an `http` or `https` URL.
pub fn http_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// `text`, if it is an `http` or `https` URL that paths can be put under: it has no user, query
/// or fragment.
pub fn base_url(text: &str) -> Option<Url> {
    http_url(text).filter(|url| {
        url.query().or(url.fragment()).or(url.password()).is_none() && url.username().is_empty()
    })
}

/// Whether a URL's host is this machine, by its very text.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
