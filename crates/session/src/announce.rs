//! Keeping this member's records in the directory: where it is, and what it has chosen to publish.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use meshling_wire::{DirectoryKey, Service, pb};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use crate::{Error, node::Node};

const DEFAULT_PERIOD: Duration = Duration::from_mins(5);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 32;

#[derive(Default)]
pub(crate) struct Announcer {
    asked: Notify,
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
        let mut written = self.announcer.written.lock().await;
        let Some(written) = written.as_mut() else { return Ok(()) };
        let records = self.records();
        for outdated in
            written.iter().filter(|&key| !records.iter().any(|(wanted, _)| wanted == key))
        {
            self.withdraw(outdated).await;
        }
        *written = records.iter().map(|(key, _)| key.clone()).collect();

        let addrs: Vec<String> =
            self.status.borrow().relay_addresses().take(MAX_ADDRESSES).map(Into::into).collect();
        if addrs.is_empty() {
            return Ok(());
        }
        let mut outcome = Ok(());
        for (key, service) in records {
            let name = service.as_ref().map(ToString::to_string).unwrap_or_default();
            let record = pb::DirectoryProvide {
                key: key.as_bytes().into(),
                addrs: addrs.clone(),
                provider: String::new(),
                service: name,
            };
            let provided = self.provide(record).await;
            if matters(service.as_ref()) {
                outcome = outcome.and(provided);
            }
        }
        outcome
    }

    pub(crate) async fn withdraw_all(&self) {
        let withdrawal = async {
            let written = self.announcer.written.lock().await.take().unwrap_or_default();
            join_all(written.iter().map(|key| self.withdraw(key))).await
        };
        timeout(WITHDRAW_TIMEOUT, withdrawal).await.ok();
    }

    /// Each service by name and by type, then the member itself.
    fn records(&self) -> Vec<(DirectoryKey, Option<Service>)> {
        let mut records = BTreeMap::new();
        for (service, _) in self.services.announced() {
            records.insert(DirectoryKey::service_type(service.kind()), Some(service.clone()));
            records.insert(DirectoryKey::service(&service), Some(service));
        }
        let own = (!self.calls_only).then(|| (DirectoryKey::peer(self.member.peer_id()), None));
        records.into_iter().chain(own).collect()
    }
}
