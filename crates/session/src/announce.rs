//! Keeping this member's records in the directory: where it is, and what it has chosen to publish.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use meshling_wire::{DirectoryKey, Service, pb};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use crate::{Error, node::Node, serve::Served};

const DEFAULT_PERIOD: Duration = Duration::from_mins(5);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const REPORT_PERIOD: Duration = Duration::from_mins(1);
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 32;

#[derive(Default)]
pub(crate) struct Announcer {
    asked: Notify,
    leaving: tokio_util::sync::CancellationToken,
    period: Mutex<Option<Duration>>,
    /// The keys that may have a record. Its lock keeps writes and withdrawals in order, and it
    /// is `None` once the member is leaving.
    written: tokio::sync::Mutex<Option<Vec<DirectoryKey>>>,
}

impl Announcer {
    pub(crate) fn ask(&self) {
        self.asked.notify_one();
    }

    pub(crate) fn follow(&self, parameters: Option<pb::DirectoryParameters>) {
        let period = parameters
            .and_then(|parameters| Duration::try_from(parameters.reprovide_interval?).ok());
        *self.period.lock() = period.filter(|period| !period.is_zero());
    }
}

impl Node {
    /// Announces once before it returns, so that a peer on another router can already find this one.
    pub(crate) async fn start_announcing(self: &Arc<Self>) {
        *self.announcer.written.lock().await = Some(Vec::new());
        // The routers just joined have asked for this very announcement.
        futures::FutureExt::now_or_never(self.announcer.asked.notified());
        let mut last = self.announce().await;
        self.host.spawn(self.clone().keep_reporting());
        let node = self.clone();
        self.host.spawn(async move {
            loop {
                let mut wait = node.announcer.period.lock().unwrap_or(DEFAULT_PERIOD);
                if let Err(error) = last {
                    tracing::warn!(%error, "could not announce this member");
                    wait = wait.min(node.tuning.upkeep_period);
                }
                timeout(wait.max(SHORTEST_PERIOD), node.announcer.asked.notified()).await.ok();
                last = node.announce().await;
            }
        });
    }

    /// Brings the directory in line with what is served now. One record that is refused does not
    /// keep the others out.
    pub(crate) async fn announce(&self) -> Result<(), Error> {
        self.announce_for(|_| true).await
    }

    /// The same, reporting only the failures of the records whose service `matters`.
    pub(crate) async fn announce_for(
        &self,
        matters: impl Fn(Option<&Service>) -> bool,
    ) -> Result<(), Error> {
        self.announcer
            .leaving
            .run_until_cancelled(self.write_records(matters))
            .await
            .unwrap_or(Ok(()))
    }

    async fn write_records(&self, matters: impl Fn(Option<&Service>) -> bool) -> Result<(), Error> {
        let mut written = self.announcer.written.lock().await;
        let Some(written) = written.as_mut() else { return Ok(()) };
        let services = self.services.announced();
        let records = self.records(&services);
        let mut kept: Vec<_> = records.iter().map(|record| record.key.clone()).collect();
        for key in written.iter() {
            if !kept.contains(key) && !self.withdraw(key).await {
                kept.push(key.clone());
            }
        }
        *written = kept;

        let addrs: Vec<String> =
            self.status.borrow().relay_addresses().take(MAX_ADDRESSES).map(Into::into).collect();
        let (mut outcome, mut announced) = (Ok(()), Vec::new());
        for record in records.iter().filter(|_| !addrs.is_empty()) {
            let (is_filed, provided) = self.file(record, &addrs).await;
            let service = record.served.map(|served| &served.service);
            announced.extend(service.filter(|_| is_filed && record.is_by_name).cloned());
            if matters(service) {
                outcome = outcome.and(provided);
            }
        }
        self.status.send_if_modified(|status| {
            std::mem::replace(&mut status.announced, announced) != status.announced
        });
        outcome
    }

    pub(crate) async fn withdraw_all(&self) {
        self.announcer.leaving.cancel();
        let withdrawal = async {
            let written = self.announcer.written.lock().await.take().unwrap_or_default();
            join_all(written.iter().map(|key| self.withdraw(key))).await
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
        let own = (!self.calls_only).then(|| (DirectoryKey::peer(self.member.peer_id()), None));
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
            let provided = self.provide(private).await;
            return (provided.is_ok(), provided);
        };
        let provided =
            self.provide(pb::DirectoryProvide { ingress: Some(ingress), ..private.clone() }).await;
        match provided {
            Ok(()) => served.is_public.store(true, Ordering::Relaxed),
            Err(Error::Directory(_)) => {
                served.is_public.store(false, Ordering::Relaxed);
                return (self.provide(private).await.is_ok(), provided);
            }
            Err(_) => {}
        }
        (provided.is_ok(), provided)
    }

    /// The control plane shows its operators what each member has announced.
    async fn keep_reporting(self: Arc<Self>) {
        let (mut status, mut reported) = (self.status.subscribe(), Vec::new());
        loop {
            let patience = if reported.is_empty() { Duration::MAX } else { REPORT_PERIOD };
            timeout(patience, status.wait_for(|status| status.announced != reported)).await.ok();
            reported = status.borrow().announced.clone();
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
