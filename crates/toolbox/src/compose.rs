//! From what each group has listed to a catalogue: names, filters and pins.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use meshling_carrier::{CarrierError, Outcome};
use parking_lot::Mutex;
use wildmatch::WildMatch;

use crate::{
    Entry, Error, Failure,
    catalog::{Contents, Named},
    group::{Listed, Live},
    pins::{Pin, Pins},
    uris::Uris,
};

/// What one group has to offer.
#[derive(Clone)]
pub(crate) struct Offering {
    pub(crate) live: Arc<Live>,
    pub(crate) tools: Option<Arc<[Listed]>>,
    pub(crate) failure: Option<Error>,
}

/// All that a catalogue is made from.
#[derive(Clone, Default)]
pub(crate) struct Listings {
    /// The first claim on a name wins, so the order must not depend on who answered first.
    pub(crate) offerings: Vec<Offering>,
    pub(crate) failures: Vec<Failure>,
    pub(crate) has_empty_source: bool,
    /// Whether each source has named its groups once, or has missed its deadline.
    pub(crate) is_surveyed: bool,
    pub(crate) is_whole: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub(crate) allowed: Vec<WildMatch>,
    pub(crate) denied: Vec<WildMatch>,
    pub(crate) pins: Option<Pins>,
    /// The one tool that will be called, if the other servers are not to be started.
    pub(crate) only_for: Option<String>,
    /// The name of the one server to have.
    pub(crate) only: Option<String>,
    pub(crate) uris: Arc<Uris>,
    /// The group that has had each bare name. No other gets it, even when that one has gone.
    owners: Mutex<HashMap<String, Arc<str>>>,
}

impl Rules {
    /// Off the runtime, since it may go through many tools and a file.
    pub(crate) async fn compose(self: &Arc<Self>, listings: Listings) -> Arc<Contents> {
        let rules = self.clone();
        let composed = tokio::task::spawn_blocking(move || rules.apply(listings)).await;
        Arc::new(composed.unwrap_or_else(|panic| {
            let error = CarrierError::new(Outcome::NeverSent, panic.to_string()).into();
            Contents {
                failures: vec![Failure { source: "toolbox".into(), error }],
                ..Contents::default()
            }
        }))
    }

    /// Whether there is one server, with no filter and no pins between it and a client.
    pub(crate) fn is_one_whole_server(&self) -> bool {
        self.only.is_some() && !self.has_filters() && self.pins.is_none()
    }

    /// Those of `items` that are not as they were pinned.
    pub(crate) async fn changed(&self, items: Vec<Pin>) -> Result<HashSet<Pin>, Error> {
        self.with_pins(|pins| pins.changed_items(items)).await
    }

    pub(crate) async fn approve(&self, pin: Pin) -> Result<(), Error> {
        self.with_pins(|pins| pins.approve(pin)).await
    }

    async fn with_pins<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(Pins) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(pins) = self.pins.clone() else { return Ok(T::default()) };
        let done = tokio::task::spawn_blocking(|| work(pins)).await;
        done.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?
    }

    fn apply(
        &self,
        Listings { offerings, mut failures, has_empty_source, is_whole, .. }: Listings,
    ) -> Contents {
        let mut entries = self.named(&offerings, is_whole);
        let has_answers = has_empty_source
            || offerings
                .iter()
                .any(|offering| offering.tools.is_some() && offering.failure.is_none());
        failures.extend(offerings.into_iter().filter_map(|Offering { live, failure, .. }| {
            Some(Failure { source: live.group.label.to_string(), error: failure? })
        }));

        failures.dedup_by(|one, other| one.to_string() == other.to_string());

        let changed =
            self.pins.as_ref().map_or(Ok(Vec::new()), |pins| pins.changed(entries.values()));
        match changed {
            Ok(held) => {
                held.iter().for_each(|entry| drop(entries.remove(entry.name())));
                Contents { entries, held, failures, has_answers }
            }
            // Without its pins, no tool can be vouched for.
            Err(error) => {
                failures.push(Failure { source: "pins".into(), error });
                Contents { failures, ..Contents::default() }
            }
        }
    }

    /// Filters come after names, so that a filter never renames a tool.
    fn named(&self, offerings: &[Offering], is_whole: bool) -> BTreeMap<String, Entry> {
        let (mut claims, mut owners) = (BTreeMap::new(), self.owners.lock());
        for Offering { live, tools, .. } in offerings {
            let group = &live.group;
            for Listed { definition, digest } in tools.as_deref().unwrap_or_default() {
                let tool = definition.tool();
                let plain = group.plain_name(&tool.name);
                let is_free = group.can_use(&tool.name, &plain)
                    && !claims.contains_key(&plain)
                    && owners.get(&plain).is_none_or(|owner| *owner == group.key);
                if is_free && is_whole && group.has_bare_names() {
                    owners.insert(plain.clone(), group.key.clone());
                }
                let name = if is_free { plain.clone() } else { group.distinct_name(&tool.name) };
                let entry = self.admits(group, &tool.name, &plain, &name).then(|| {
                    let mut tool = tool.clone();
                    tool.name = name.clone().into();
                    let is_pinned = self.pins.is_some();
                    Entry(Arc::new(Named {
                        tool,
                        definition: definition.clone(),
                        digest: *digest,
                        is_pinned,
                        live: live.clone(),
                        uris: self.uris.clone(),
                    }))
                });
                claims.entry(name).or_insert(entry);
            }
        }
        claims.into_iter().filter_map(|(name, entry)| Some((name, entry?))).collect()
    }
}
