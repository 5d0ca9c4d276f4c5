//! Keeping this member's records in the directory: where it is, and what it has chosen to publish.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use meshling_enroll::Member;
use meshling_host::Host;
use meshling_runtime::time::{sleep, timeout};
use meshling_wire::{DirectoryKey, Service, pb};
use tokio::sync::{Mutex, Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{Below, Served, Services};
use crate::{
    Error, directory::Directory, platform, routers::Routers, status::StatusWriter, sync::Follower,
};

const DEFAULT_PERIOD: Duration = Duration::from_mins(5);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const REPORT_PERIOD: Duration = Duration::from_mins(1);
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 32;

pub(super) struct Announcer {
    member: Member,
    host: Host,
    follower: Arc<Follower>,
    routers: Arc<Routers>,
    directory: Arc<Directory>,
    services: Arc<Services>,
    status: StatusWriter,
    retry_period: Duration,
    asked: Notify,
    leaving: CancellationToken,
    /// The services that have a record by name.
    announced: watch::Sender<Vec<Service>>,
    /// The keys that may have a record. Its lock keeps writes and withdrawals in order, and it
    /// is `None` once the member is leaving.
    written: Mutex<Option<Vec<DirectoryKey>>>,
}

impl Announcer {
    pub(super) fn new(below: &Below, services: Arc<Services>) -> Self {
        Self {
            member: below.trust.member().clone(),
            host: below.host.clone(),
            follower: below.follower.clone(),
            routers: below.routers.clone(),
            directory: below.directory.clone(),
            services,
            status: below.status.clone(),
            retry_period: below.tuning.upkeep_period,
            asked: Notify::new(),
            leaving: CancellationToken::new(),
            announced: watch::Sender::default(),
            written: Mutex::new(Some(Vec::new())),
        }
    }

    pub(super) fn ask(&self) {
        self.asked.notify_one();
    }

    pub(super) async fn start(self: &Arc<Self>) {
        let mut routers = self.routers.watch_held();
        let mut policy = self.follower.watch_policy();
        let mut last = self.announce().await;
        if platform::REPORTS_CATALOG {
            self.host.spawn(self.clone().keep_reporting());
        }
        let announcer = self.clone();
        self.host.spawn(async move {
            loop {
                let mut wait = announcer.period();
                if let Err(error) = last {
                    tracing::warn!(%error, "could not announce this member");
                    wait = wait.min(announcer.retry_period);
                }
                tokio::select! {
                    () = sleep(wait.max(SHORTEST_PERIOD)) => {}
                    () = announcer.asked.notified() => {}
                    _ = routers.changed() => {}
                    // A new policy may grant a record that the router has been refusing.
                    _ = policy.changed() => {}
                }
                last = announcer.announce().await;
            }
        });
    }

    fn period(&self) -> Duration {
        let asked =
            self.follower.watch_info().borrow().directory.and_then(|set| set.reprovide_interval);
        let asked = asked.and_then(|period| Duration::try_from(period).ok());
        asked.filter(|period| !period.is_zero()).unwrap_or(DEFAULT_PERIOD)
    }

    /// Brings the directory in line with what is served now. One record that is refused does not
    /// keep the others out.
    pub(super) async fn announce(&self) -> Result<(), Error> {
        self.announce_for(|_| true).await
    }

    /// Announces, and reports only the failures of the records whose service `matters`.
    pub(super) async fn announce_for(
        &self,
        matters: impl Fn(Option<&Service>) -> bool,
    ) -> Result<(), Error> {
        self.leaving.run_until_cancelled(self.write_records(matters)).await.unwrap_or(Ok(()))
    }

    async fn write_records(&self, matters: impl Fn(Option<&Service>) -> bool) -> Result<(), Error> {
        let mut written = self.written.lock().await;
        let Some(written) = written.as_mut() else { return Ok(()) };
        let services = self.services.announced();
        let records = self.records(&services);
        let mut kept: Vec<_> = records.iter().map(|record| record.key.clone()).collect();
        for key in written.iter() {
            if !kept.contains(key) && !self.directory.withdraw(key).await {
                kept.push(key.clone());
            }
        }
        *written = kept;

        let held = self.routers.watch_held().borrow().clone();
        let addrs: Vec<String> = held
            .into_iter()
            .flat_map(|router| router.relay_addresses)
            .take(MAX_ADDRESSES)
            .collect();
        let (mut outcome, mut announced) = (Ok(()), Vec::new());
        for record in records.iter().filter(|_| !addrs.is_empty()) {
            let (is_filed, provided) = self.file(record, &addrs).await;
            let service = record.served.map(|served| &served.service);
            announced.extend(service.filter(|_| is_filed && record.is_by_name).cloned());
            if matters(service) {
                outcome = outcome.and(provided);
            }
        }
        if self
            .announced
            .send_if_modified(|last| std::mem::replace(last, announced.clone()) != announced)
        {
            self.status.update(|status| status.announced = announced);
        }
        outcome
    }

    pub(super) async fn withdraw_all(&self) {
        self.leaving.cancel();
        let withdrawal = async {
            let written = self.written.lock().await.take().unwrap_or_default();
            join_all(written.iter().map(|key| self.directory.withdraw(key))).await
        };
        timeout(WITHDRAW_TIMEOUT, withdrawal).await.ok();
    }

    /// Each service by name, each type, then the member itself.
    fn records<'a>(&self, services: &'a [Arc<Served>]) -> Vec<Record<'a>> {
        let by_name = services.iter().map(|served| Record {
            key: DirectoryKey::service(&served.service),
            served: Some(served),
            is_by_name: true,
        });
        let types: BTreeMap<_, _> =
            services.iter().map(|served| (served.service.kind(), &**served)).collect();
        let by_type = types
            .into_iter()
            .map(|(kind, served)| (DirectoryKey::service_type(kind), Some(served)));
        let own =
            (!self.routers.calls_only()).then(|| (DirectoryKey::peer(self.member.peer_id()), None));
        by_name
            .chain(by_type.chain(own).map(|(key, served)| Record {
                key,
                served,
                is_by_name: false,
            }))
            .collect()
    }

    /// Also says whether there is a record now. A service that may no longer be public stays on
    /// the mesh.
    async fn file(&self, record: &Record<'_>, addrs: &[String]) -> (bool, Result<(), Error>) {
        let private = pb::DirectoryProvide {
            key: record.key.as_bytes().into(),
            addrs: addrs.into(),
            service: record.served.map(|served| served.service.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        let public = record
            .served
            .filter(|_| record.is_by_name)
            .and_then(|served| Some((served, served.info().ingress?)));
        let Some((served, ingress)) = public else {
            let provided = self.directory.provide(private).await;
            return (provided.is_ok(), provided);
        };
        let provided = self
            .directory
            .provide(pb::DirectoryProvide { ingress: Some(ingress), ..private.clone() })
            .await;
        match provided {
            Ok(()) => served.is_public.store(true, Ordering::Relaxed),
            Err(Error::Directory(_)) => {
                served.is_public.store(false, Ordering::Relaxed);
                return (self.directory.provide(private).await.is_ok(), provided);
            }
            Err(_) => {}
        }
        (provided.is_ok(), provided)
    }

    /// The control plane shows its operators what each member has announced.
    async fn keep_reporting(self: Arc<Self>) {
        let mut announced = self.announced.subscribe();
        let mut reported = Vec::new();
        loop {
            let patience = if reported.is_empty() { Duration::MAX } else { REPORT_PERIOD };
            timeout(patience, announced.wait_for(|now| *now != reported)).await.ok();
            reported = announced.borrow().clone();
            let services = self.services.announced().iter().map(|served| served.info()).collect();
            if let Err(error) = self.member.report_catalog(services).await {
                tracing::debug!(%error, "the catalog was not reported");
            }
        }
    }
}

struct Record<'a> {
    key: DirectoryKey,
    served: Option<&'a Served>,
    is_by_name: bool,
}
