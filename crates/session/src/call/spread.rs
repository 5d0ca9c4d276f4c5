//! Taking a service's providers in turn, without asking the directory before each call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use meshling_identity::PeerId;
use meshling_runtime::{spawn, time::Instant};
use meshling_wire::{DirectoryKey, Service};
use parking_lot::Mutex;

use crate::{Peer, directory::Directory};

/// A list that is older is still used, while a new one is fetched.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// A provider's record may outlast the provider.
const SKIPPED_FOR: Duration = Duration::from_secs(30);
const MAX_SERVICES: usize = 1024;

/// The providers that the directory last gave, for each service.
#[derive(Clone, Default)]
pub(super) struct Spread(Arc<Mutex<HashMap<Service, Listed>>>);

struct Listed {
    providers: Vec<Peer>,
    next: usize,
    asked_at: Instant,
    failed_at: HashMap<PeerId, Instant>,
}

impl Spread {
    /// The provider whose turn it is, if any is known.
    pub(super) fn next(&self, service: &Service, directory: &Arc<Directory>) -> Option<Peer> {
        let mut all = self.0.lock();
        let listed = all.get_mut(service)?;
        if listed.asked_at.elapsed() > FRESH_FOR {
            listed.asked_at = Instant::now();
            let (spread, service, directory) = (self.clone(), service.clone(), directory.clone());
            spawn(async move {
                if let Ok(found) = directory.find_providers(&DirectoryKey::service(&service)).await
                {
                    spread.note(&service, &found.providers);
                }
            });
        }
        listed.failed_at.retain(|_, at| at.elapsed() < SKIPPED_FOR);
        let usable =
            || listed.providers.iter().filter(|peer| !listed.failed_at.contains_key(&peer.id));
        let peer = usable().nth(listed.next.checked_rem(usable().count())?).cloned();
        listed.next = listed.next.wrapping_add(1);
        peer
    }

    /// The provider `id` with its addresses, if it is listed.
    pub(super) fn listed(&self, service: &Service, id: PeerId) -> Option<Peer> {
        self.0.lock().get(service)?.providers.iter().find(|peer| peer.id == id).cloned()
    }

    pub(super) fn note(&self, service: &Service, providers: &[Peer]) {
        let mut all = self.0.lock();
        if all.len() >= MAX_SERVICES && !all.contains_key(service) {
            all.clear();
        }
        // A random start spreads the load of programs that each make one call.
        let (next, failed_at) = match all.remove(service) {
            Some(known) => (known.next, known.failed_at),
            None => (rand::random::<u32>() as usize, HashMap::new()),
        };
        let mut providers = providers.to_vec();
        providers.sort_by_key(|peer| peer.id);
        all.insert(
            service.clone(),
            Listed { providers, next, asked_at: Instant::now(), failed_at },
        );
    }

    /// Leaves a provider out for a while.
    pub(super) fn skip(&self, service: &Service, id: PeerId) {
        if let Some(listed) = self.0.lock().get_mut(service) {
            listed.failed_at.insert(id, Instant::now());
        }
    }
}
