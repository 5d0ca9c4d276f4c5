//! Following the control plane: pulls of keys, bans and policy, and the credential's refresh.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, Notify},
    time::{sleep, timeout},
};

use crate::{EnrollError, Error, Token, node::Node};

/// Catches what changed between the pull before joining and the subscription to events.
const SECOND_PULL: Duration = Duration::from_secs(2);
const PERIOD_STRETCH: f64 = 0.1;
/// Only a new token can help, and someone has to put that in place.
const RETIRED_RETRY: Duration = Duration::from_mins(15);
const FIRST_LAPSED_RETRY: Duration = Duration::from_secs(2);
const LAST_LAPSED_RETRY: Duration = Duration::from_mins(5);
const SHORTEST_UPKEEP: Duration = Duration::from_millis(100);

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

#[derive(Default)]
pub(crate) struct Puller {
    asked: Notify,
    is_following: AtomicBool,
    turn: Mutex<()>,
    /// The last failure to refresh, and the token that it concerns. A good pull does not mend it.
    refresh_failure: parking_lot::Mutex<Option<(Token, Error)>>,
}

impl Puller {
    pub(crate) fn ask(&self) {
        self.asked.notify_one();
    }

    /// Does nothing while the member is still joining, when a pull has only just been made.
    pub(crate) fn ask_once_following(&self) {
        if self.is_following.load(Ordering::Relaxed) {
            self.ask();
        }
    }
}

impl Node {
    /// The pull before joining. Enrolling or resuming has just fetched the keys. Returns the
    /// error if the control plane is out of reach.
    pub(crate) async fn first_pull(&self) -> Option<Error> {
        self.set_catalog(&Default::default());
        let errors = self.pull_after_keys(Vec::new()).await;
        errors
            .into_iter()
            .find(|error| matches!(error, Error::Enroll(EnrollError::Unreachable { .. })))
    }

    pub(crate) async fn pull(&self) -> SyncReport {
        let _turn = self.puller.turn.lock().await;
        let before = self.member.credential();
        let errors = match self.check_open() {
            Ok(()) => {
                let keys = self.member.pull_keys().await;
                self.pull_after_keys(keys.err().into_iter().map(Error::from).collect()).await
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
        let asked_at = self.member.clock().now();
        let info = self.member.pull_info().await?;
        self.trust
            .bans()
            .reconcile(info.banned_peer_ids.iter().filter_map(|peer| peer.parse().ok()), asked_at);
        self.enforce_bans();
        self.announcer.follow(info.directory);
        self.set_catalog(&info);
        // Last, so that neither a slow disk nor a full one holds up a ban.
        Ok(self.member.save_routers(&info).await?)
    }

    pub(crate) async fn pull_policy(&self) -> Result<(), Error> {
        // A new policy may grant a record that the router has been refusing.
        if self.trust.set_policy(self.member.pull_policy().await?) {
            self.announcer.ask();
            self.status.send_modify(|status| status.policy_changes += 1);
        }
        Ok(())
    }

    pub(crate) fn enforce_bans(&self) {
        let banned = self.trust.bans().peers();
        self.drop_banned_routers();
        banned.iter().for_each(|&peer| self.host.disconnect(peer));
        self.status.send_modify(|status| status.banned = banned);
    }

    pub(crate) fn start_following(self: &Arc<Self>) {
        self.puller.is_following.store(true, Ordering::Relaxed);
        self.host.spawn(self.clone().keep_pulling());
        self.host.spawn(self.clone().keep_credential_fresh());
        let node = self.clone();
        self.host.spawn(async move {
            loop {
                sleep(node.upkeep_period()).await;
                tokio::join!(node.check_connections(), node.readmit());
            }
        });
    }

    async fn pull_after_keys(&self, mut errors: Vec<Error>) -> Vec<Error> {
        let is_retired = errors.iter().any(is_retired);
        if !is_retired && (self.member.credential().predates_a_key() || self.has_lapsed()) {
            errors.extend(self.refresh().await.err());
        }
        self.readmit().await;
        let revocations = async {
            self.member
                .pull_revocations()
                .await
                .map(|ids| self.trust.revoke(ids))
                .map_err(Error::from)
        };
        let (info, policy, revocations) =
            tokio::join!(self.pull_info(), self.pull_policy(), revocations);
        errors.extend([info, policy, revocations].into_iter().filter_map(Result::err));
        self.report(errors.clone());
        errors
    }

    async fn keep_pulling(self: Arc<Self>) {
        let mut wait = self.tuning.pull_period.map(|_| SECOND_PULL);
        loop {
            if timeout(wait.unwrap_or(Duration::MAX), self.puller.asked.notified()).await.is_ok() {
                sleep(self.tuning.pull_jitter.mul_f64(rand::random())).await;
            }
            let errors = self.pull().await.errors;
            let period = self.tuning.pull_period.map(|period| {
                period.saturating_add(period.mul_f64(rand::random::<f64>() * PERIOD_STRETCH))
            });
            // Asking again soon will not bring a retired credential back.
            let is_worth_retrying = !errors.is_empty() && !errors.iter().any(is_retired);
            wait = if is_worth_retrying { Some(self.upkeep_period()) } else { period };
        }
    }

    /// Goes by the time of day, in short steps, because timers stand still while a machine sleeps.
    async fn keep_credential_fresh(self: Arc<Self>) {
        let now = || self.member.clock().now();
        loop {
            let credential = self.member.credential();
            let is_current = || self.member.credential().token() == credential.token();
            let (mut due, mut lapsed_wait) = (credential.refresh_at(now()), FIRST_LAPSED_RETRY);
            while is_current() {
                match due.duration_since(now()) {
                    Ok(left) if !left.is_zero() => sleep(left.min(self.upkeep_period())).await,
                    _ => {
                        let _turn = self.puller.turn.lock().await;
                        if is_current() {
                            let errors: Vec<_> = self.refresh().await.err().into_iter().collect();
                            due = now()
                                + if errors.iter().any(is_retired) {
                                    RETIRED_RETRY
                                } else if self.has_lapsed() {
                                    let next = LAST_LAPSED_RETRY.min(lapsed_wait * 2);
                                    std::mem::replace(&mut lapsed_wait, next)
                                } else {
                                    self.upkeep_period()
                                };
                            self.readmit().await;
                            self.report(errors);
                        }
                    }
                }
            }
            self.readmit().await;
        }
    }

    async fn refresh(&self) -> Result<(), Error> {
        let refreshed = self.member.refresh().await.map_err(Error::from);
        self.metrics.lapses(self.has_lapsed().into());
        *self.puller.refresh_failure.lock() =
            refreshed.clone().err().map(|error| (self.own_token(), error));
        refreshed
    }

    fn report(&self, mut errors: Vec<Error>) {
        let standing = self
            .puller
            .refresh_failure
            .lock()
            .clone()
            .filter(|(token, _)| *token == self.own_token());
        errors.extend(standing.map(|(_, error)| error).filter(|_| errors.is_empty()));
        if let Some(error) = errors.first() {
            tracing::warn!(%error, "could not follow the control plane");
        }
        self.status.send_modify(|status| {
            status.credential_expires_at = self.member.credential().expires_at();
            status.credential_lapsed = self.has_lapsed();
            status.control_plane_errors = errors;
        });
    }

    fn has_lapsed(&self) -> bool {
        self.member.credential().expires_at() < self.member.clock().now()
    }

    pub(crate) fn upkeep_period(&self) -> Duration {
        self.tuning.upkeep_period.clamp(SHORTEST_UPKEEP, Duration::from_hours(1))
    }
}

fn is_retired(error: &Error) -> bool {
    matches!(error, Error::Enroll(EnrollError::CredentialRetired(_)))
}
