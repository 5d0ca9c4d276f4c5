//! The control plane's events, which routers bring within a moment of a ban or a rotation.

use std::{num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use meshling_enroll::trust::verify_event;
use meshling_identity::PublicKey;
use meshling_wire::pb::{MeshEvent, mesh_event::Type};
use parking_lot::Mutex;

use super::Follower;

const REMEMBERED_EVENTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct Events {
    follower: Arc<Follower>,
    /// By the event's own signature, since anyone can put an old event in a new envelope.
    seen: Mutex<LruCache<Vec<u8>, ()>>,
    /// Keys that have been announced and are still being saved. The next event may need one.
    arriving: Mutex<Vec<PublicKey>>,
}

impl Events {
    pub(crate) fn new(follower: Arc<Follower>) -> Arc<Self> {
        let seen = Mutex::new(LruCache::sparse(REMEMBERED_EVENTS));
        Arc::new(Self { follower, seen, arriving: Mutex::default() })
    }

    /// Acts on the event in `data`, if a trusted key signed it and it is new.
    pub(crate) fn receive(self: &Arc<Self>, data: &[u8]) {
        let member = &self.follower.member;
        let mut keys = self.arriving.lock().clone();
        keys.extend_from_slice(member.credential().trusted_keys());
        match verify_event(data, &keys, member.clock().now()) {
            Ok(event) => {
                let is_new = self.seen.lock().put(event.signature.clone(), ()).is_none();
                if is_new {
                    self.apply(&event);
                }
            }
            Err(error) => tracing::debug!(%error, "dropped an event"),
        }
    }

    fn apply(self: &Arc<Self>, event: &MeshEvent) {
        // The getter would read a type that this version does not know as a ban.
        match (Type::try_from(event.r#type), PublicKey::from_raw(&event.new_public_key)) {
            (Ok(Type::Banned), _) => {
                if let Ok(peer) = event.peer_id.parse() {
                    tracing::info!(%peer, "the control plane banned a peer");
                    self.follower.trust.bans().add(peer);
                    self.follower.enforce_bans();
                }
            }
            (Ok(Type::KeyRotation), Ok(key)) => {
                self.arriving.lock().push(key.clone());
                self.follower.host.spawn(self.clone().adopt(key));
            }
            _ => self.follower.asked.notify_one(),
        }
    }

    async fn adopt(self: Arc<Self>, key: PublicKey) {
        if let Err(error) = self.follower.member.trust_key(key.clone()).await {
            tracing::warn!(%error, "a new control-plane key was not saved");
        }
        self.arriving.lock().retain(|arriving| *arriving != key);
        self.follower.asked.notify_one();
    }
}
