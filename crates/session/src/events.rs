//! The control plane's events, which routers bring within a moment of a ban or a rotation.

use std::{num::NonZeroUsize, sync::Arc};

use futures::StreamExt;
use lru::LruCache;
use meshling_enroll::trust::verify_event;
use meshling_host::floodsub;
use meshling_identity::PublicKey;
use meshling_wire::{
    libp2p::Envelope,
    names::EVENTS_TOPIC,
    pb::{MeshEvent, mesh_event::Type},
    time,
};
use parking_lot::Mutex;

use crate::node::Node;

const REMEMBERED_EVENTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

impl Node {
    pub(crate) fn serve_events(self: &Arc<Self>) {
        let node = self.clone();
        // By the event's own signature, since anyone can put an old event in a new envelope.
        let seen = Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_EVENTS)));
        self.host.handle(floodsub::PROTOCOL, move |connection, stream| {
            let (node, seen) = (node.clone(), seen.clone());
            async move {
                let mut rpcs = floodsub::read(stream);
                while let Some(rpc) = rpcs.next().await {
                    // Other members open this stream too, but only routers have news.
                    for envelope in rpc.publish.iter().filter(|_| !connection.is_relayed()) {
                        let event = node
                            .verified(envelope)
                            .filter(|event| seen.lock().put(event.signature.clone(), ()).is_none());
                        if let Some(event) = event {
                            node.apply(&event);
                        }
                        tokio::task::yield_now().await;
                    }
                }
            }
        });
    }

    fn verified(&self, envelope: &Envelope) -> Option<MeshEvent> {
        let data = floodsub::open(envelope, EVENTS_TOPIC)?;
        let verified =
            verify_event(data, self.member.credential().trusted_keys(), self.member.clock().now());
        verified.inspect_err(|error| tracing::debug!(%error, "dropped an event")).ok()
    }

    fn apply(self: &Arc<Self>, event: &MeshEvent) {
        // The getter would read a type that this version does not know as a ban.
        match Type::try_from(event.r#type) {
            Ok(Type::Banned) => {
                let (Ok(peer), Some(at)) =
                    (event.peer_id.parse(), event.event_time.and_then(time::instant))
                else {
                    return;
                };
                tracing::info!(%peer, "the control plane banned a peer");
                self.trust.bans().add(peer, at);
                self.enforce_bans();
            }
            Ok(Type::KeyRotation) => {
                let (node, key) = (self.clone(), PublicKey::from_raw(&event.new_public_key));
                // Saving may have to wait for a refresh, and a ban must not wait behind it.
                self.host.spawn(async move {
                    if let Ok(key) = key
                        && let Err(error) = node.member.trust_key(key).await
                    {
                        tracing::warn!(%error, "a new control-plane key was not saved");
                    }
                    node.puller.ask();
                });
            }
            Ok(Type::PolicyUpdate) | Err(_) => self.puller.ask(),
        }
    }
}
