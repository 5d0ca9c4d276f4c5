//! The control plane's events, which routers bring within a moment of a ban or a rotation.

use std::{num::NonZeroUsize, sync::Arc};

use futures::StreamExt;
use lru::LruCache;
use meshling_enroll::trust::verify_event;
use meshling_host::{Connection, Stream, floodsub};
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

struct Listener {
    node: Arc<Node>,
    /// By the event's own signature, since anyone can put an old event in a new envelope.
    seen: Mutex<LruCache<Vec<u8>, ()>>,
    /// Keys that have been announced and are still being saved. The next event may need one.
    arriving: Mutex<Vec<PublicKey>>,
}

impl Node {
    pub(crate) fn serve_events(self: &Arc<Self>) {
        let seen = Mutex::new(LruCache::sparse(REMEMBERED_EVENTS));
        let listener = Arc::new(Listener { node: self.clone(), seen, arriving: Mutex::default() });
        self.host.handle(floodsub::PROTOCOL, move |connection, stream| {
            listener.clone().listen(connection, stream)
        });
    }
}

impl Listener {
    async fn listen(self: Arc<Self>, connection: Connection, stream: Stream) {
        let mut rpcs = floodsub::read(stream);
        while let Some(rpc) = rpcs.next().await {
            // Other members open this stream too, but only routers have news.
            for envelope in rpc.publish.iter().filter(|_| !connection.is_relayed()) {
                if let Some(event) = self.news(envelope) {
                    self.apply(&event);
                }
                tokio::task::yield_now().await;
            }
        }
    }

    fn news(&self, envelope: &Envelope) -> Option<MeshEvent> {
        let (data, member) = (floodsub::open(envelope, EVENTS_TOPIC)?, &self.node.member);
        let mut keys = self.arriving.lock().clone();
        keys.extend_from_slice(member.credential().trusted_keys());
        let event = verify_event(data, &keys, member.clock().now());
        let event = event.inspect_err(|error| tracing::debug!(%error, "dropped an event")).ok()?;
        self.seen.lock().put(event.signature.clone(), ()).is_none().then_some(event)
    }

    fn apply(self: &Arc<Self>, event: &MeshEvent) {
        // The getter would read a type that this version does not know as a ban.
        match (Type::try_from(event.r#type), PublicKey::from_raw(&event.new_public_key)) {
            (Ok(Type::Banned), _) => {
                if let (Ok(peer), Some(at)) =
                    (event.peer_id.parse(), event.event_time.and_then(time::instant))
                {
                    tracing::info!(%peer, "the control plane banned a peer");
                    self.node.trust.bans().add(peer, at);
                    self.node.enforce_bans();
                }
            }
            (Ok(Type::KeyRotation), Ok(key)) => {
                self.arriving.lock().push(key.clone());
                self.node.host.spawn(self.clone().adopt(key));
            }
            _ => self.node.puller.ask(),
        }
    }

    async fn adopt(self: Arc<Self>, key: PublicKey) {
        if let Err(error) = self.node.member.trust_key(key.clone()).await {
            tracing::warn!(%error, "a new control-plane key was not saved");
        }
        self.arriving.lock().retain(|arriving| *arriving != key);
        self.node.puller.ask();
    }
}
