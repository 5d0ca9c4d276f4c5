//! Byte pipes to an address, before any libp2p security.

mod endpoint;
#[cfg_attr(not(target_family = "wasm"), path = "transport/native.rs")]
#[cfg_attr(target_family = "wasm", path = "transport/web.rs")]
mod platform;

use std::{collections::HashSet, time::Duration};

use libp2p_core::{Multiaddr, multiaddr::Protocol};
use meshling_identity::PeerId;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::{
    endpoint::Endpoint,
    platform::{Dialer, Listener, SystemResolver},
};
use crate::{Error, address, error::within};

const DNS_TIMEOUT: Duration = Duration::from_secs(10);
/// One `/dnsaddr` may lead to another.
const MAX_DNSADDR_LOOKUPS: usize = 16;
const MAX_RESOLVED: usize = 16;

pub(crate) trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

impl Dialer {
    /// What a `/dnsaddr` stands for, as far as it concerns `peer`. Any other address is itself.
    pub(crate) async fn expand(
        &self,
        peer: PeerId,
        address: &Multiaddr,
    ) -> Result<Vec<Multiaddr>, Error> {
        let (mut pending, mut found, mut asked) =
            (vec![address.clone()], Vec::new(), HashSet::new());
        while let Some(address) = pending.pop() {
            match address.iter().next() {
                Some(Protocol::Dnsaddr(name))
                    if asked.len() < MAX_DNSADDR_LOOKUPS && asked.insert(name.to_string()) =>
                {
                    let records = resolve(self.resolver.texts(&format!("_dnsaddr.{name}"))).await?;
                    let listed = records
                        .iter()
                        .filter_map(|record| record.strip_prefix("dnsaddr=")?.parse().ok());
                    pending.extend(
                        listed
                            .filter_map(|listed| address::with_peer(listed, peer))
                            .take(MAX_RESOLVED),
                    );
                }
                Some(Protocol::Dnsaddr(_)) => {}
                _ => found.push(address),
            }
        }
        found.truncate(MAX_RESOLVED);
        if found.is_empty() {
            return Err(Error::failed("resolve the name")(format!(
                "{address} lists no address of this peer"
            )));
        }
        Ok(found)
    }
}

async fn resolve<T>(lookup: impl Future<Output = std::io::Result<T>>) -> Result<T, Error> {
    const STEP: &str = "resolve the name";
    within(DNS_TIMEOUT, STEP, async { lookup.await.map_err(Error::failed(STEP)) }).await
}
