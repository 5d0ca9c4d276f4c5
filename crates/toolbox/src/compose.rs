//! From what each group has listed to a catalogue: names, filters and pins.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use meshling_carrier::{CarrierError, Outcome};
use meshling_mcp_relay::names::cleaned;
use parking_lot::Mutex;
use wildmatch::WildMatch;

use crate::{
    Entry, Error, Failure, Group,
    catalog::{Contents, Named},
    group::{Listed, Live},
    pins::Pins,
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
    pub(crate) is_whole: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub(crate) allowed: Vec<WildMatch>,
    pub(crate) denied: Vec<WildMatch>,
    pub(crate) pins: Option<Pins>,
    /// The one tool that will be called, if the other servers are not to be started.
    pub(crate) only_for: Option<String>,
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

    fn apply(
        &self,
        Listings { offerings, mut failures, has_empty_source, is_whole }: Listings,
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
                    }))
                });
                claims.entry(name).or_insert(entry);
            }
        }
        claims.into_iter().filter_map(|(name, entry)| Some((name, entry?))).collect()
    }

    /// Any of a tool's names can deny it, but no name that its server could forge allows it.
    fn admits(&self, group: &Group, own: &str, plain: &str, name: &str) -> bool {
        let is_allowed = |pattern: &WildMatch| {
            pattern.matches(name) || (group.is_clear() && pattern.matches(plain))
        };
        let is_denied = |pattern: &WildMatch| {
            [own, plain, &cleaned(plain, usize::MAX), &group.distinct_name(own)]
                .iter()
                .any(|name| pattern.matches(name))
        };
        (self.allowed.is_empty() || self.allowed.iter().any(is_allowed))
            && !self.denied.iter().any(is_denied)
    }
}
