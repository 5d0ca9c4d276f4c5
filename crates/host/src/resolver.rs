use std::{fmt, io, net::IpAddr};

use futures::future::BoxFuture;

/// Looks up the names in `/dns`, `/dns4`, `/dns6` and `/dnsaddr` addresses.
pub trait Resolver: fmt::Debug + Send + Sync {
    /// The IP addresses of `name`.
    fn addresses<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>>;

    /// The TXT records of `name`.
    fn texts<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>>;
}
