//! Whom this member believes, right now. Every decision about a peer is made here.

mod bans;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, SystemTime},
};

use lru::LruCache;
use meshling_authz::{Action, AllowList, Authorizer, Denial, Policy, Request, Token, Verified};
use meshling_enroll::{Credential, Member};
use meshling_identity::PeerId;
use meshling_runtime::spawn_blocking;
use meshling_wire::{Labels, Service, names::ROUTER_ROLE};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

pub(crate) use self::bans::Bans;
use crate::metrics::Metrics;

/// Longer than any token lives by default, in case the control plane drops an ID early.
const REVOCATION_MEMORY: Duration = Duration::from_hours(24);
const REMEMBERED_CALLERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(crate) struct Trust {
    member: Member,
    egress_floor: Labels,
    view: Mutex<Arc<View>>,
    bans: Mutex<Bans>,
    revoked: Mutex<HashMap<String, SystemTime>>,
    callers: Mutex<LruCache<PeerId, Seen>>,
    /// Apart, so that strangers cannot keep this member's own checks waiting.
    own_checks: Arc<Semaphore>,
    callers_checks: Arc<Semaphore>,
    metrics: Metrics,
}

struct Seen {
    until: SystemTime,
    is_router: bool,
}

/// The keys, credential and policy of one moment.
struct View {
    credential: Arc<Credential>,
    authorizer: Authorizer,
    has_policy: bool,
    /// Counts changes, so that a verdict can tell that its grounds are gone.
    generation: u64,
}

/// A credential that passed every check.
#[derive(Clone)]
pub(crate) struct Verdict {
    holder: Verified,
    generation: u64,
}

impl Verdict {
    pub(crate) fn labels(&self) -> &Labels {
        self.holder.labels()
    }

    pub(crate) fn expires_at(&self) -> SystemTime {
        self.holder.expires_at()
    }
}

impl Trust {
    pub(crate) fn new(member: Member, egress_floor: Labels, metrics: Metrics) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            view: Mutex::new(View::new(member.credential(), Policy::default(), false, 0)),
            member,
            egress_floor,
            bans: Mutex::default(),
            revoked: Mutex::default(),
            callers: Mutex::new(LruCache::sparse(REMEMBERED_CALLERS)),
            own_checks: Arc::new(Semaphore::new(cores)),
            callers_checks: Arc::new(Semaphore::new(cores * 2)),
            metrics,
        }
    }

    pub(crate) fn member(&self) -> &Member {
        &self.member
    }

    pub(crate) fn own_token(&self) -> Token {
        self.member.credential().token().clone()
    }

    /// Checks a credential that this member has asked a peer for.
    pub(crate) async fn verify(&self, token: Token, peer: PeerId) -> Result<Verified, Denial> {
        self.evaluate(&self.own_checks, peer, move |authorizer, now| {
            authorizer.verify(&token, peer, now)
        })
        .await
    }

    /// Checks a token that this member shows: its own, or one with which it acts for a user.
    pub(crate) async fn verify_shown(&self, token: Token) -> Result<Verified, Denial> {
        let peer = self.member.peer_id();
        self.evaluate(&self.own_checks, peer, move |authorizer, now| {
            authorizer.verify_sender(&token, peer, now)
        })
        .await
    }

    /// Checks a credential that a peer has shown unasked.
    pub(crate) async fn verify_caller(
        &self,
        token: Token,
        peer: PeerId,
    ) -> Result<Verified, Denial> {
        self.evaluate(&self.callers_checks, peer, move |authorizer, now| {
            authorizer.verify(&token, peer, now)
        })
        .await
    }

    /// Checks a credential that this member had before its present one.
    pub(crate) async fn check_earlier_token(&self, token: Token) -> Result<Verdict, Denial> {
        let generation = self.view().generation;
        Ok(Verdict { holder: self.verify(token, self.member.peer_id()).await?, generation })
    }

    /// Decides a caller's request.
    pub(crate) async fn authorize(
        &self,
        token: &Token,
        peer: PeerId,
        action: Action,
    ) -> Result<Verified, Denial> {
        self.authorize_as(token, peer, action, None).await
    }

    /// Decides a member's request or, with `allowed`, one that the router `peer` has brought from
    /// outside the mesh.
    pub(crate) async fn authorize_as(
        &self,
        token: &Token,
        peer: PeerId,
        action: Action,
        allowed: Option<AllowList>,
    ) -> Result<Verified, Denial> {
        let is_member = allowed.is_none();
        let request = match allowed {
            None => Request::new(token, peer, action),
            Some(allowed) => Request::bearer(token, peer, action, allowed),
        };
        let caller = self.decide(peer, request).await?;
        if is_member {
            self.note_caller(&caller);
        }
        Ok(caller)
    }

    async fn decide(&self, peer: PeerId, request: Request) -> Result<Verified, Denial> {
        // A new view remembers nothing, and bans and revocations are never remembered.
        let recalled = self.view().authorizer.recall(&request, self.member.clock().now());
        let decided = match recalled {
            Some(caller) => self.check_standing(&caller).map(|()| caller),
            None => {
                self.evaluate(&self.callers_checks, peer, move |authorizer, now| {
                    authorizer.authorize(&request, now)
                })
                .await
            }
        };
        decided.inspect_err(|denial| {
            self.metrics.denied(denial);
            tracing::warn!(%peer, %denial, "refused a request");
        })
    }

    /// Checks a provider before any request goes to it. `None` is its catalog.
    pub(crate) async fn check_provider(
        &self,
        token: Token,
        peer: PeerId,
        service: Option<Service>,
        required: &[Labels],
    ) -> Result<Verdict, Denial> {
        let generation = self.view().generation;
        let provider = self.check_grant(token, peer, service).await?;
        required.iter().try_for_each(|labels| provider.require_labels(labels))?;
        let lacking = provider.labels().lacking(&self.egress_floor);
        if lacking.is_empty() {
            Ok(Verdict { holder: provider, generation })
        } else {
            Err(Denial::BelowEgressFloor(lacking))
        }
    }

    /// What the holder of the credential `provider` would decide, if this member showed it `token`.
    pub(crate) async fn foresee(
        &self,
        provider: Token,
        token: Token,
        action: Action,
    ) -> Result<(), Denial> {
        let peer = self.member.peer_id();
        let credential = self.member.credential();
        let decided = self.evaluate(&self.own_checks, peer, move |own, now| {
            let authorizer =
                Authorizer::new(credential.trusted_keys(), &provider, own.policy().clone());
            authorizer.authorize(&Request::new(&token, peer, action), now)
        });
        decided.await.map(drop)
    }

    /// Those of `services` that the holder of `verdict` is granted publishing.
    pub(crate) async fn publishable(
        &self,
        verdict: &Verdict,
        mut services: Vec<Service>,
    ) -> Vec<Service> {
        let turn = self.own_checks.clone().acquire_owned().await;
        let (view, holder) = (self.view(), verdict.holder.clone());
        let checked = spawn_blocking(move || {
            let _turn = turn;
            services.retain(|service| {
                let granted = view.authorizer.check_publish(&holder, service);
                granted.inspect_err(|denial| tracing::warn!(peer = %holder.peer_id(), %denial, "left out a catalog's entry")).is_ok()
            });
            services
        });
        checked.await.unwrap_or_default()
    }

    /// Checks this member as its callers will.
    pub(crate) async fn check_own_grant(&self, service: Service) -> Result<(), Denial> {
        self.check_grant(self.own_token(), self.member.peer_id(), Some(service)).await.map(drop)
    }

    /// Whether the same check would give `verdict` again.
    pub(crate) fn still_holds(&self, verdict: &Verdict) -> bool {
        verdict.generation == self.view().generation
            && verdict.holder.holds_at(self.member.clock().now())
            && self.check_standing(&verdict.holder).is_ok()
    }

    pub(crate) fn check_ban(&self, peer: PeerId) -> Result<(), Denial> {
        if self.bans().contains(peer) { Err(Denial::Banned(peer)) } else { Ok(()) }
    }

    pub(crate) fn bans(&self) -> MutexGuard<'_, Bans> {
        self.bans.lock()
    }

    pub(crate) fn revoke(&self, ids: Vec<String>) {
        let (mut revoked, now) = (self.revoked.lock(), self.member.clock().now());
        revoked.retain(|_, until| *until > now);
        revoked.extend(ids.into_iter().map(|id| (id, now + REVOCATION_MEMORY)));
    }

    /// Returns whether it differs from the last.
    pub(crate) fn set_policy(&self, policy: Policy) -> bool {
        let mut view = self.view.lock();
        let is_new = !view.has_policy || view.authorizer.policy().rules() != policy.rules();
        if is_new {
            *view = View::new(self.member.credential(), policy, true, view.generation + 1);
        }
        is_new
    }

    pub(crate) fn has_policy(&self) -> bool {
        self.view.lock().has_policy
    }

    pub(crate) fn note_caller(&self, caller: &Verified) {
        let is_router = caller.roles().iter().any(|role| role == ROUTER_ROLE);
        self.callers.lock().put(caller.peer_id(), Seen { until: caller.expires_at(), is_router });
    }

    /// Whether `peer` has shown a router's credential that is still good.
    pub(crate) fn is_router(&self, peer: PeerId) -> bool {
        let now = self.member.clock().now();
        self.callers.lock().get(&peer).is_some_and(|seen| seen.is_router && now <= seen.until)
    }

    pub(crate) fn callers(&self) -> Vec<PeerId> {
        let now = self.member.clock().now();
        let mut peers: Vec<_> = self
            .callers
            .lock()
            .iter()
            .filter(|(_, seen)| now <= seen.until)
            .map(|(&peer, _)| peer)
            .collect();
        peers.retain(|&peer| self.check_ban(peer).is_ok());
        peers.sort();
        peers
    }

    async fn check_grant(
        &self,
        token: Token,
        peer: PeerId,
        service: Option<Service>,
    ) -> Result<Verified, Denial> {
        self.evaluate(&self.own_checks, peer, move |authorizer, now| {
            let provider = authorizer.verify(&token, peer, now)?;
            authorizer.check_provider(&provider, service.as_ref()).map(|()| provider)
        })
        .await
    }

    /// Datalog may take up to a second, so it runs off the runtime, a few at a time.
    async fn evaluate(
        &self,
        queue: &Arc<Semaphore>,
        peer: PeerId,
        decide: impl FnOnce(&Authorizer, SystemTime) -> Result<Verified, Denial> + Send + 'static,
    ) -> Result<Verified, Denial> {
        self.check_ban(peer)?;
        let turn = queue.clone().acquire_owned().await;
        let (view, now) = (self.view(), self.member.clock().now());
        let decided = spawn_blocking(move || {
            let _turn = turn;
            decide(&view.authorizer, now)
        });
        let verified =
            decided.await.unwrap_or_else(|stopped| Err(Denial::Evaluation(stopped.to_string())))?;
        self.check_standing(&verified).map(|()| verified)
    }

    fn check_standing(&self, verified: &Verified) -> Result<(), Denial> {
        self.check_ban(verified.peer_id())?;
        let revoked = self.revoked.lock();
        if !revoked.is_empty()
            && verified.revocation_ids().iter().any(|id| revoked.contains_key(id))
        {
            return Err(Denial::Revoked);
        }
        Ok(())
    }

    /// Follows the member's credential, whoever changed it.
    fn view(&self) -> Arc<View> {
        let mut view = self.view.lock();
        let credential = self.member.credential();
        if !Arc::ptr_eq(&view.credential, &credential) {
            let is_same = credential.token() == view.credential.token()
                && credential.trusted_keys() == view.credential.trusted_keys();
            let generation = view.generation + u64::from(!is_same);
            *view = View::new(
                credential,
                view.authorizer.policy().clone(),
                view.has_policy,
                generation,
            );
        }
        view.clone()
    }
}

impl View {
    fn new(
        credential: Arc<Credential>,
        policy: Policy,
        has_policy: bool,
        generation: u64,
    ) -> Arc<Self> {
        let authorizer = Authorizer::new(credential.trusted_keys(), credential.token(), policy);
        Arc::new(Self { credential, authorizer, has_policy, generation })
    }
}
