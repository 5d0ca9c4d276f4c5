//! Answering libp2p's identify. Go's pubsub sends nothing to a peer that has not.

use libp2p_core::{Multiaddr, multiaddr::Protocol};
use meshling_wire::{frame, libp2p::Identify};

use crate::Host;

const IDENTIFY: &str = "/ipfs/id/1.0.0";
const IDENTIFY_PUSH: &str = "/ipfs/id/push/1.0.0";

/// Where the peer at the other end sees this host.
#[cfg(feature = "quic")]
pub(crate) async fn observed_address(connection: &crate::Connection) -> Option<Multiaddr> {
    let exchange =
        async { frame::read::<Identify>(&mut connection.open(IDENTIFY).await.ok()?).await.ok() };
    let answer = tokio::time::timeout(std::time::Duration::from_secs(2), exchange).await.ok()??;
    answer.observed_addr?.try_into().ok()
}

pub(crate) fn serve(host: &Host) {
    let this = host.clone();
    host.handle(IDENTIFY, move |connection, mut stream| {
        let observed: Multiaddr = connection
            .address()
            .iter()
            .take_while(|part| !matches!(part, Protocol::P2p(_)))
            .collect();
        let answer = Identify {
            public_key: Some(this.identity().public_key().to_libp2p()),
            listen_addrs: this.listen_addresses().iter().map(Multiaddr::to_vec).collect(),
            protocols: this.protocols(),
            observed_addr: (!connection.is_relayed()).then(|| observed.to_vec()),
            protocol_version: Some("ipfs/0.1.0".into()),
            agent_version: Some(concat!("meshling/", env!("CARGO_PKG_VERSION")).into()),
        };
        async move {
            if frame::write(&mut stream, &answer).await.is_ok() {
                stream.finish().await;
            }
        }
    });
    // Addresses come from the directory, so a push has nothing to tell.
    host.handle(IDENTIFY_PUSH, async |_, stream| stream.finish().await);
}
