//! Following the control plane: pulls of keys, bans and policy, and the credential's refresh.

mod events;
mod refresh;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use meshling_enroll::Member;
use meshling_host::Host;
use meshling_identity::PeerId;
use meshling_runtime::time::{Instant, sleep, timeout};
use meshling_wire::pb;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub(crate) use self::events::Events;
use crate::{
    EnrollError, Error, Token, Tuning, error::check_open, metrics::Metrics, status::StatusWriter,
    trust::Trust,
};

/// Catches what changed between the pull before joining and the subscription to events.
const SECOND_PULL: Duration = Duration::from_secs(2);
const PERIOD_STRETCH: f64 = 0.1;
/// Anyone who answers at the control plane's URL can claim to have forgotten this member.
const RECOVERY_PAUSE: Duration = Duration::from_mins(1);

/// What one pull did. A part that fails does not stop the others, and keeps its last value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SyncReport {
    /// Whether the trusted keys changed.
    pub keys_changed: bool,
    /// Whether the credential was replaced.
    pub refreshed: bool,
    /// The parts that failed.
    pub errors: Vec<Error>,
}

/// Shows a new credential to the routers, which admit this member only until the last one that they
/// saw expires. The layer above does that.
pub(crate) trait Readmit: Sync {
    fn readmit(&self) -> BoxFuture<'_, ()>;
}

pub(crate) struct Follower {
    member: Member,
    host: Host,
    trust: Arc<Trust>,
    tuning: Arc<Tuning>,
    status: StatusWriter,
    metrics: Metrics,
    /// The control plane's last answer about its routers. It is also marked as changed by a ban.
    info: watch::Sender<Arc<pb::ControlPlaneInfoResponse>>,
    policy_changed: watch::Sender<()>,
    asked: Notify,
    is_following: AtomicBool,
    /// Held for a pull or a refresh.
    turn: tokio::sync::Mutex<()>,
    last_recovery: Mutex<Option<Instant>>,
    /// The last failure to refresh, and the token that it concerns. A good pull does not mend it.
    refresh_failure: Mutex<Option<(Token, Error)>>,
}

impl Follower {
    pub(crate) fn new(
        host: Host,
        trust: Arc<Trust>,
        tuning: Arc<Tuning>,
        status: StatusWriter,
        metrics: Metrics,
    ) -> Self {
        Self {
            member: trust.member().clone(),
            host,
            trust,
            tuning,
            status,
            metrics,
            info: watch::Sender::default(),
            policy_changed: watch::Sender::default(),
            asked: Notify::new(),
            is_following: AtomicBool::new(false),
            turn: tokio::sync::Mutex::default(),
            last_recovery: Mutex::default(),
            refresh_failure: Mutex::default(),
        }
    }

    pub(crate) fn watch_info(&self) -> watch::Receiver<Arc<pb::ControlPlaneInfoResponse>> {
        self.info.subscribe()
    }

    pub(crate) fn watch_policy(&self) -> watch::Receiver<()> {
        self.policy_changed.subscribe()
    }

    /// Asks for a pull soon, unless the member is still joining and has only just made one.
    pub(crate) fn ask_once_following(&self) {
        if self.is_following.load(Ordering::Relaxed) {
            self.asked.notify_one();
        }
    }

    /// The pull before joining. Enrolling or resuming has just fetched the keys. Returns the
    /// error if the control plane is out of reach.
    pub(crate) async fn first_pull(&self, routers: &dyn Readmit) -> Option<Error> {
        let errors = self.pull_after_keys(Vec::new(), routers).await;
        errors
            .into_iter()
            .find(|error| matches!(error, Error::Enroll(EnrollError::Unreachable { .. })))
    }

    pub(crate) async fn pull(&self, routers: &dyn Readmit) -> SyncReport {
        let _turn = self.turn.lock().await;
        let before = self.member.credential();
        let errors = match check_open(&self.host) {
            Ok(()) => {
                let keys = self.member.pull_keys().await;
                self.pull_after_keys(Vec::from_iter(keys.err().map(Error::from)), routers).await
            }
            Err(closed) => vec![closed],
        };
        let after = self.member.credential();
        SyncReport {
            keys_changed: after.trusted_keys() != before.trusted_keys(),
            refreshed: after.token() != before.token(),
            errors,
        }
    }

    pub(crate) async fn pull_info(&self) -> Result<(), Error> {
        let asked_at = self.trust.bans().now();
        let info = Arc::new(self.member.pull_info().await?);
        self.trust.bans().reconcile(peer_ids(&info.banned_peer_ids), asked_at);
        self.info.send_replace(info.clone());
        self.enforce_bans();
        // Last, so that neither a slow disk nor a full one holds up a ban.
        Ok(self.member.save_routers(&info).await?)
    }

    pub(crate) async fn pull_policy(&self) -> Result<(), Error> {
        if self.trust.set_policy(self.member.pull_policy().await?) {
            self.policy_changed.send_replace(());
            self.status.update(|status| status.policy_changes += 1);
        }
        Ok(())
    }

    pub(crate) async fn keep_pulling(&self, routers: &dyn Readmit) {
        self.is_following.store(true, Ordering::Relaxed);
        let mut wait = self.tuning.pull_period.map(|_| SECOND_PULL);
        loop {
            if timeout(wait.unwrap_or(Duration::MAX), self.asked.notified()).await.is_ok() {
                sleep(self.tuning.pull_jitter.mul_f64(rand::random())).await;
            }
            let errors = self.pull(routers).await.errors;
            let period = self.tuning.pull_period.map(|period| {
                period.saturating_add(period.mul_f64(rand::random::<f64>() * PERIOD_STRETCH))
            });
            // Asking again soon will not bring a retired credential back.
            let is_worth_retrying = !errors.is_empty() && !errors.iter().any(is_retired);
            wait = if is_worth_retrying { Some(self.tuning.upkeep_period()) } else { period };
        }
    }

    async fn pull_after_keys(&self, mut errors: Vec<Error>, routers: &dyn Readmit) -> Vec<Error> {
        let may_refresh = !errors.iter().any(is_retired);
        if may_refresh && (self.member.credential().predates_a_key() || self.has_lapsed()) {
            errors.extend(self.refresh().await.err());
        }
        routers.readmit().await;
        let mut failures = self.pull_lists().await;
        // A control plane that has forgotten this member refuses the refresh too, which enrolls again.
        if errors.is_empty() && failures.iter().any(is_forgotten) && self.may_recover() {
            match self.refresh().await {
                Ok(()) => {
                    routers.readmit().await;
                    failures = self.pull_lists().await;
                }
                Err(error) => errors.push(error),
            }
        }
        errors.extend(failures);
        self.report(errors.clone());
        errors
    }

    /// Boxed, so that a pull's future does not hold it twice.
    fn pull_lists(&self) -> BoxFuture<'_, Vec<Error>> {
        Box::pin(async {
            let (info, policy, revocations) =
                tokio::join!(self.pull_info(), self.pull_policy(), self.pull_revocations());
            [info, policy, revocations].into_iter().filter_map(Result::err).collect()
        })
    }

    async fn pull_revocations(&self) -> Result<(), Error> {
        let listed = self.member.pull_revocations_and_bans().await?;
        self.trust.revoke(listed.revocation_ids);
        self.trust.bans().set_revoked(peer_ids(&listed.banned_peer_ids));
        self.enforce_bans();
        Ok(())
    }

    fn may_recover(&self) -> bool {
        let mut last = self.last_recovery.lock();
        let is_due = last.is_none_or(|at| at.elapsed() >= RECOVERY_PAUSE);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    fn enforce_bans(&self) {
        let banned = {
            let bans = self.trust.bans();
            self.status.stage(|status| status.banned = bans.peers());
            bans.peers()
        };
        self.info.send_modify(|_| {});
        banned.into_iter().for_each(|peer| self.host.disconnect(peer));
        self.status.publish();
    }

    fn report(&self, mut errors: Vec<Error>) {
        if errors.is_empty()
            && let Some((token, error)) = self.refresh_failure.lock().clone()
            && token == self.trust.own_token()
        {
            errors.push(error);
        }
        if let Some(error) = errors.first() {
            tracing::warn!(%error, "could not follow the control plane");
        }
        self.status.update(|status| {
            status.credential_expires_at = self.member.credential().expires_at();
            status.credential_lapsed = self.has_lapsed();
            status.control_plane_errors = errors;
        });
    }

    fn has_lapsed(&self) -> bool {
        self.member.credential().expires_at() < self.member.clock().now()
    }
}

fn peer_ids(texts: &[String]) -> impl Iterator<Item = PeerId> {
    texts.iter().filter_map(|text| text.parse().ok())
}

fn is_retired(error: &Error) -> bool {
    matches!(error, Error::Enroll(EnrollError::CredentialRetired(_) | EnrollError::KeysReplaced(_)))
}

fn is_forgotten(error: &Error) -> bool {
    matches!(error, Error::Enroll(EnrollError::Refused { status: 401, .. }))
}
