//! One session that a client keeps for as long as it can, for a server that keeps state in it.

use std::{fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use meshling_mcp_relay::{Handlers, HandlersId, Session};
use parking_lot::Mutex;

use super::{
    MeshCarrier,
    sessions::{Opened, retry_while_busy},
};
use crate::{Error, Peer, providers::Provider, trust::Verdict};

const KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// The provider's clock may be ahead of ours.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);

pub(super) struct HeldSessions(Mutex<LruCache<HandlersId, Arc<tokio::sync::Mutex<Option<Held>>>>>);

struct Held {
    session: Session,
    peer: Peer,
    opened: Opened,
    /// On the token that opened it, once this member has a newer credential.
    verdict: Option<Verdict>,
}

impl HeldSessions {
    /// The session that is held, or else a new one whose first request fails to say so.
    pub(super) async fn get(
        &self,
        carrier: &MeshCarrier,
        handlers: &Handlers,
    ) -> Result<Session, Error> {
        let slot = self.0.lock().get_or_insert(handlers.id(), Arc::default).clone();
        let mut slot = slot.lock().await;
        if let Some(held) = &mut *slot
            && held.is_usable(carrier).await
        {
            return Ok(held.session.clone());
        }

        let open = |provider: Provider| async move {
            let open = || carrier.outbound.open_session(&provider, &carrier.target, handlers);
            let (session, opened) = retry_while_busy(&provider, open).await?;
            Ok(Held { session, peer: provider.peer().clone(), opened, verdict: None })
        };
        let new = carrier.with_provider(open).await?;
        let session = new.session.clone();
        if slot.replace(new).is_some() {
            session.mark_as_replacement();
        }
        Ok(session)
    }
}

impl Held {
    async fn is_usable(&mut self, carrier: &MeshCarrier) -> bool {
        self.session.is_open()
            && self.opened.route.is_fit()
            && carrier.verify(&self.peer).await.is_ok()
            && self.has_good_token(carrier).await
    }

    /// A stream goes on with the token that opened it, until that ends or its key retires.
    async fn has_good_token(&mut self, carrier: &MeshCarrier) -> bool {
        let trust = &carrier.outbound.layer.trust;
        if self.opened.token == carrier.outbound.token() {
            return true;
        }
        if !self.verdict.as_ref().is_some_and(|verdict| trust.still_holds(verdict)) {
            self.verdict = trust.check_earlier_token(self.opened.token.clone()).await.ok();
        }
        let soon = trust.member().clock().now() + EXPIRY_MARGIN;
        self.verdict.as_ref().is_some_and(|verdict| soon < verdict.expires_at())
    }
}

impl Default for HeldSessions {
    fn default() -> Self {
        Self(LruCache::sparse(KEPT).into())
    }
}

impl fmt::Debug for HeldSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldSessions").finish_non_exhaustive()
    }
}
