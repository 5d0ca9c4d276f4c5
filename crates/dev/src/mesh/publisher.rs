//! The peer through which the control plane's events enter the mesh.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use meshling_host::{Host, Options, floodsub};
use meshling_identity::Identity;
use meshling_wire::{
    Labels, frame,
    libp2p::{Envelope, Rpc},
    names::{AUTH_PROTOCOL, EVENTS_TOPIC},
    pb,
};

use super::{
    Error,
    authority::{Authority, Subject},
};

const ROLE: &str = "mesh:role:control-plane";
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Publisher {
    identity: Identity,
    host: Host,
    authority: Arc<Authority>,
    sequence: AtomicU64,
}

impl Publisher {
    pub(super) fn new(authority: Arc<Authority>) -> Result<Self, Error> {
        let identity = Identity::generate();
        Ok(Self {
            host: Host::new(&identity, Options::default())?,
            identity,
            authority,
            sequence: AtomicU64::new(1),
        })
    }

    pub(super) fn seal(&self, event: Vec<u8>) -> Envelope {
        floodsub::seal(
            &self.identity,
            EVENTS_TOPIC,
            self.sequence.fetch_add(1, Ordering::Relaxed),
            event,
        )
    }

    pub(super) async fn send_to_outside_routers(&self, envelope: Envelope) {
        let rpc = &Rpc { subscriptions: Vec::new(), publish: vec![envelope] };
        let deliveries = self.authority.outside_routers().into_iter().map(async |router| {
            if let Err(error) = tokio::time::timeout(TIMEOUT, self.send(&router, rpc))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                tracing::warn!(router = router.peer_id, %error, "an event did not reach a router");
            }
        });
        join_all(deliveries).await;
    }

    async fn send(
        &self,
        router: &pb::RouterInfo,
        rpc: &Rpc,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let id = router.peer_id.parse()?;
        let mut connection = self.host.connection(id);
        if connection.is_none() {
            for address in &router.addresses {
                connection = self.host.dial(id, &address.parse()?).await.ok();
                if connection.is_some() {
                    break;
                }
            }
        }
        let connection = connection.ok_or("none of its addresses answers")?;

        // A router that has not yet heard of a rotation knows only the older key.
        let token = self.authority.mint_under_oldest_key(&Subject::new(
            self.identity.peer_id(),
            ROLE,
            Labels::default(),
        ))?;
        let mut handshake = connection.open(AUTH_PROTOCOL).await?;
        frame::write(
            &mut handshake,
            &pb::AuthFrame { biscuit: token.as_bytes().into(), target_service: String::new() },
        )
        .await?;
        frame::read::<pb::AuthResponse>(&mut handshake).await?;

        let mut stream = connection.open(floodsub::PROTOCOL).await?;
        frame::write(&mut stream, rpc).await?;
        stream.finish().await;
        Ok(())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.host.abort();
    }
}
