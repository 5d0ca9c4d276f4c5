//! libp2p's identify. Go's pubsub sends nothing to a peer that has not answered it.

use std::time::Duration;

use libp2p_core::{Multiaddr, multiaddr::Protocol};
use meshling_runtime::time::timeout;
use meshling_wire::{frame, libp2p::Identify};

use crate::{Connection, Host};

const IDENTIFY: &str = "/ipfs/id/1.0.0";
const IDENTIFY_PUSH: &str = "/ipfs/id/push/1.0.0";

impl Connection {
    /// What the peer calls its software, such as `meshling/0.1.0`, if it says so within `limit`.
    pub async fn agent_version(&self, limit: Duration) -> Option<String> {
        ask(self, limit).await?.agent_version
    }
}

/// Where the peer at the other end sees this host.
#[cfg(feature = "quic")]
pub(crate) async fn observed_address(connection: &Connection) -> Option<Multiaddr> {
    ask(connection, Duration::from_secs(2)).await?.observed_addr?.try_into().ok()
}

async fn ask(connection: &Connection, limit: Duration) -> Option<Identify> {
    let exchange = async { frame::read(&mut connection.open(IDENTIFY).await.ok()?).await.ok() };
    timeout(limit, exchange).await.ok()?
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
