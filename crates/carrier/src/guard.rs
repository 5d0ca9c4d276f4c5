//! Keeping a stranger's URL away from this machine and its network.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use url::{Host, Url};

/// IANA's special-purpose ranges, and of IPv6 all that is not global unicast. That takes in the
/// forms that wrap an IPv4 address.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
     224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .map(|range| range.parse().expect("these constants are ranges"))
        .collect()
});

/// A host that is not on the public internet was not dialed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a public address; an operator can allow it with --allow-private-addresses")]
pub struct PrivateAddress(pub(crate) String);

impl PrivateAddress {
    /// Fails if `url` has an address written out that is not public. It looks no name up, so only
    /// [`Direct::public_only`](crate::Direct::public_only) makes a URL safe to dial.
    pub fn check(url: &Url) -> Result<(), Self> {
        let host = url.host_str().unwrap_or_default();
        match url.host() {
            Some(Host::Ipv4(address)) => check(host, address.into()),
            Some(Host::Ipv6(address)) => check(host, address.into()),
            _ => Ok(()),
        }
    }
}

pub(crate) fn check(host: &str, address: IpAddr) -> Result<(), PrivateAddress> {
    if NOT_PUBLIC.iter().any(|range| range.contains(&address)) {
        Err(PrivateAddress(host.into()))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_global_addresses_pass_however_they_are_spelled() {
        let passes = |host: &str| {
            format!("http://{host}/")
                .parse()
                .is_ok_and(|url| super::PrivateAddress::check(&url).is_ok())
        };
        let private = "127.1 0x7f000001 2130706433 0 10.1.2.3 169.254.169.254 100.64.0.1 255.255.255.255 \
                       [::1] [::] [::ffff:8.8.8.8] [64:ff9b::a00:1] [fd00::1] [fe80::1] [2002:a00:1::]";
        assert_eq!(private.split(' ').filter(|host| passes(host)).collect::<Vec<_>>(), [""; 0]);
        assert!(["1.1.1.1", "172.32.0.1", "[2606:4700::1]"].into_iter().all(passes));
    }
}
