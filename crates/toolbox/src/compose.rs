//! From what each group has listed to a catalogue: names, filters and pins.

use std::{collections::BTreeMap, sync::Arc};

use wildmatch::WildMatch;

use crate::{
    Entry, Error, Failure,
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
pub(crate) struct Stock {
    /// The first claim on a name wins, so the order must not depend on who answered first.
    pub(crate) offerings: Vec<Offering>,
    pub(crate) failures: Vec<Failure>,
    pub(crate) has_empty_source: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub(crate) allowed: Vec<WildMatch>,
    pub(crate) denied: Vec<WildMatch>,
    pub(crate) pins: Option<Pins>,
}

impl Rules {
    /// Off the runtime, since it may go through many tools and a file.
    pub(crate) async fn compose(self: &Arc<Self>, stock: Stock) -> Arc<Contents> {
        let rules = self.clone();
        tokio::task::spawn_blocking(move || rules.apply(stock)).await.unwrap_or_default().into()
    }

    fn apply(&self, Stock { offerings, mut failures, has_empty_source }: Stock) -> Contents {
        let mut entries = self.named(&offerings);
        let has_answers = has_empty_source
            || offerings
                .iter()
                .any(|offering| offering.tools.is_some() && offering.failure.is_none());
        failures.extend(offerings.into_iter().filter_map(|Offering { live, failure, .. }| {
            Some(Failure { source: live.group.label.to_string(), error: failure? })
        }));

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
    fn named(&self, offerings: &[Offering]) -> BTreeMap<String, Entry> {
        let mut claims = BTreeMap::new();
        for Offering { live, tools, .. } in offerings {
            for Listed { tool, digest } in tools.as_deref().unwrap_or_default() {
                let plain = live.group.plain_name(&tool.name);
                let is_free = live.group.can_use(&plain) && !claims.contains_key(&plain);
                let name =
                    if is_free { plain.clone() } else { live.group.distinct_name(&tool.name) };
                let entry = self.admits([&name, &plain, &tool.name]).then(|| {
                    let (own_name, mut tool) = (tool.name.to_string(), tool.clone());
                    tool.name = name.clone().into();
                    Entry(Arc::new(Named { tool, own_name, digest: *digest, live: live.clone() }))
                });
                claims.entry(name).or_insert(entry);
            }
        }
        claims.into_iter().filter_map(|(name, entry)| Some((name, entry?))).collect()
    }

    fn admits(&self, names: [&str; 3]) -> bool {
        let has = |patterns: &[WildMatch]| {
            patterns.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)))
        };
        (self.allowed.is_empty() || has(&self.allowed)) && !has(&self.denied)
    }
}
