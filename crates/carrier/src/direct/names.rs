//! Refusing a name that leads to an address that is not public.

use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::{CarrierError, Outcome, PrivateAddress, guard::check};

/// The last labels of names that only a private network has.
const LOCAL_DOMAINS: [&str; 9] =
    ["arpa", "corp", "home", "internal", "lan", "local", "localdomain", "localhost", "svc"];
/// Behind a mandatory proxy, a lookup of an outside name may never be answered.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

impl PrivateAddress {
    pub(crate) fn carried(self) -> CarrierError {
        CarrierError::new(Outcome::NeverSent, self).lasting()
    }
}

/// Checks the very addresses that are then dialed, so a name cannot change in between.
pub(super) struct PublicNames;

impl Resolve for PublicNames {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|address| check(name.as_str(), address.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// A proxy looks the name up itself, so this can refuse only what is private as seen from here. Where
/// outside names do not resolve, the proxy alone decides where they lead.
pub(super) async fn check_for_proxy(name: &str) -> Result<(), PrivateAddress> {
    let domain = name.trim_end_matches('.').rsplit_once('.');
    if domain.is_none_or(|(_, domain)| LOCAL_DOMAINS.contains(&domain)) {
        return Err(PrivateAddress(name.into()));
    }
    match tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await {
        Ok(Ok(mut found)) => found.try_for_each(|address| check(name, address.ip())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_proxy_is_not_asked_for_a_name_that_is_plainly_local() {
        for host in [
            "localhost",
            "a.localhost",
            "wiki",
            "wiki.",
            "metadata.google.internal",
            "db.svc.cluster.local.",
        ] {
            assert!(super::check_for_proxy(host).await.is_err(), "{host}");
        }
    }
}
