//! Picking one of a service's providers, and staying with it while it works.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use meshling_identity::PeerId;
use meshling_runtime::time::sleep;
use meshling_wire::{DirectoryKey, Service, ServiceType};
use parking_lot::Mutex;
use rand::seq::SliceRandom;

use super::Outbound;
use crate::{Error, Peer};

/// The head start that each provider has over the next, so that a dead one costs no more.
const STAGGER: Duration = Duration::from_secs(1);

/// The provider that one client's calls go to, for each service.
#[derive(Debug, Default)]
pub(super) struct Choices(Mutex<HashMap<Service, Peer>>);

impl Choices {
    pub(super) fn starting_with(service: &Service, peer: Peer) -> Self {
        Self(HashMap::from([(service.clone(), peer)]).into())
    }

    pub(super) fn id(&self, service: &Service) -> Option<PeerId> {
        self.0.lock().get(service).map(Peer::id)
    }

    pub(super) fn get(&self, service: &Service) -> Option<Peer> {
        self.0.lock().get(service).cloned()
    }
}

impl Outbound {
    /// The first provider outside `except` with which `prepare` succeeds. That must ask nothing
    /// of the service yet, because several may be tried at once.
    pub(super) async fn choose<T, F>(
        &self,
        chosen: &Choices,
        service: &Service,
        except: &[PeerId],
        prepare: impl Fn(Peer) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let attempt = |peer: Peer| {
            let prepared = prepare(peer.clone());
            async move { (prepared.await, peer) }
        };
        let current = chosen.get(service).filter(|peer| !except.contains(&peer.id));
        let passed_over =
            |id| except.contains(&id) || current.as_ref().is_some_and(|peer| peer.id == id);
        let mut racing: FuturesUnordered<_> = current.iter().cloned().map(attempt).collect();
        let (mut untried, mut attempts) = (Vec::new(), Vec::new());
        let (mut lookup, mut lookup_result) = (pin!(self.candidates(service, passed_over)), None);
        // Whether the attempts so far have had their head start.
        let mut is_due = racing.is_empty();
        loop {
            if is_due && let Some(next) = untried.pop() {
                racing.push(attempt(next));
                is_due = false;
            }
            tokio::select! {
                biased;
                Some((result, peer)) = racing.next() => match result {
                    Ok(prepared) => {
                        chosen.0.lock().insert(service.clone(), peer);
                        return Ok(prepared);
                    }
                    Err(error) => {
                        attempts.push((peer.id, error));
                        is_due = true;
                    }
                },
                found = &mut lookup, if is_due && lookup_result.is_none() => {
                    lookup_result = Some(found.map(|found| untried = found));
                }
                () = sleep(STAGGER), if !is_due => is_due = true,
                else => break,
            }
        }

        lookup_result.transpose()?;
        Err(match <[_; 1]>::try_from(attempts) {
            Ok([(_, only)]) => only,
            Err(attempts) => Error::NoProvider { service: service.clone(), attempts },
        })
    }

    /// The best last: those at hand, and otherwise at random, to spread the load.
    async fn candidates(
        &self,
        service: &Service,
        passed_over: impl Fn(PeerId) -> bool,
    ) -> Result<Vec<Peer>, Error> {
        let key = DirectoryKey::service(service);
        let mut found = self.layer.directory.find_providers(&key).await?.providers;
        if service.kind() == ServiceType::A2a {
            self.layer.spread.note(service, &found);
        }
        found.retain(|peer| !passed_over(peer.id));
        found.shuffle(&mut rand::rng());
        found.sort_by_key(|peer| self.layer.providers.is_at_hand(peer.id));
        Ok(found)
    }
}
