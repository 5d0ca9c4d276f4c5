//! Which routers there are, and which to hold first.

use std::cmp::Reverse;

use meshling_wire::{Labels, pb};

use crate::Peer;

/// Keeps members that start together from all choosing the same router.
const LOAD_NOISE: f64 = 0.05;
const UNKNOWN_LOAD: f64 = 0.5;

/// Which routers to hold, and how many.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) count: usize,
    pub(crate) selector: Labels,
    pub(crate) preference: Labels,
    pub(crate) pinned: Vec<Peer>,
    /// Whether to hold them without a reservation, so that nobody can call.
    pub(crate) calls_only: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            count: 2,
            selector: Labels::default(),
            preference: Labels::default(),
            pinned: Vec::new(),
            calls_only: false,
        }
    }
}

#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) peer: Peer,
    labels: Labels,
    load: f64,
}

impl From<Peer> for Candidate {
    fn from(peer: Peer) -> Self {
        Self { peer, labels: Labels::default(), load: UNKNOWN_LOAD }
    }
}

/// The control plane's catalog or, if that is empty, the routers that `addresses` name.
pub(super) fn listed(catalog: &[pb::RouterInfo], addresses: &[String]) -> Vec<Candidate> {
    if catalog.is_empty() {
        return Peer::merged(addresses.iter().filter_map(|text| text.parse().ok()))
            .into_iter()
            .map(Candidate::from)
            .collect();
    }
    let candidate = |router: &pb::RouterInfo| {
        let load = match router.connection_limit {
            limit @ 1.. => (f64::from(router.connections) / f64::from(limit)).clamp(0.0, 1.0),
            _ => UNKNOWN_LOAD,
        };
        let peer = Peer::at(router.peer_id.parse().ok()?, &router.addresses);
        Some(Candidate { peer, labels: router.labels.iter().collect(), load })
    };
    catalog.iter().filter_map(candidate).collect()
}

/// The routers that may be held, best first. `random` gives numbers from 0 to 1.
pub(super) fn ranked(
    listed: &[Candidate],
    selection: &Selection,
    mut random: impl FnMut() -> f64,
) -> Vec<Peer> {
    let pinned = selection.pinned.iter().map(|pinned| {
        match listed.iter().find(|listed| listed.peer.id == pinned.id) {
            Some(listed) if pinned.addresses.is_empty() => listed.clone(),
            Some(listed) => Candidate { peer: pinned.clone(), ..listed.clone() },
            None => pinned.clone().into(),
        }
    });
    let mut candidates: Vec<_> =
        if selection.pinned.is_empty() { listed.into() } else { pinned.collect() };
    candidates.retain(|candidate| candidate.labels.lacking(&selection.selector).is_empty());
    for candidate in &mut candidates {
        candidate.load += random() * LOAD_NOISE;
    }
    let liked = |candidate: &Candidate| {
        Reverse(
            selection
                .preference
                .iter()
                .filter(|&(key, value)| candidate.labels.get(key) == Some(value))
                .count(),
        )
    };
    candidates.sort_by(|a, b| liked(a).cmp(&liked(b)).then(a.load.total_cmp(&b.load)));
    candidates.into_iter().map(|candidate| candidate.peer).collect()
}

#[cfg(test)]
mod tests {
    use meshling_identity::Identity;

    use super::*;

    fn router(labels: &str, connections: i32, connection_limit: i32) -> pb::RouterInfo {
        let labels: Labels = labels.parse().unwrap();
        pb::RouterInfo {
            peer_id: Identity::generate().peer_id().to_string(),
            addresses: vec!["/ip4/127.0.0.1/tcp/1".into()],
            labels: labels.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            connections,
            connection_limit,
            ..Default::default()
        }
    }

    fn order(catalog: &[pb::RouterInfo], selection: &Selection) -> Vec<usize> {
        let position = |peer: &Peer| {
            catalog.iter().position(|router| router.peer_id == peer.id.to_string()).unwrap()
        };
        ranked(&listed(catalog, &[]), selection, || 0.0).iter().map(position).collect()
    }

    #[test]
    fn the_selector_filters_then_preference_beats_load() {
        let catalog = [
            router("region=eu", 90, 100),
            router("region=us,zone=a", 0, 100),
            router("region=eu", 7, 0),
            router("region=eu,zone=a", 500, 100),
            router("region=eu", 10, 100),
        ];
        assert_eq!(order(&catalog, &Selection::default()), [1, 4, 2, 0, 3]);
        let selection = Selection {
            selector: [("region", "eu")].into(),
            preference: [("zone", "a")].into(),
            ..Selection::default()
        };
        assert_eq!(order(&catalog, &selection), [3, 4, 2, 0]);
    }

    #[test]
    fn noise_reorders_only_routers_of_nearly_equal_load() {
        let catalog = [router("", 10, 100), router("", 12, 100), router("", 20, 100)];
        let mut noise = [1.0, 0.0, 0.0].into_iter();
        let ranked =
            ranked(&listed(&catalog, &[]), &Selection::default(), || noise.next().unwrap());
        let ids: Vec<_> = ranked.iter().map(|peer| peer.id.to_string()).collect();
        assert_eq!(ids, [1, 0, 2].map(|index| catalog[index].peer_id.clone()));
    }

    #[test]
    fn pinned_routers_replace_the_catalog_and_borrow_from_it() {
        let catalog = [router("", 0, 100), router("zone=a", 9, 100), router("zone=a", 1, 100)];
        let elsewhere = format!("/ip4/127.0.0.1/tcp/2/p2p/{}", catalog[1].peer_id);
        let pinned = vec![elsewhere.parse().unwrap(), catalog[2].peer_id.parse().unwrap()];
        let selection =
            Selection { pinned, selector: [("zone", "a")].into(), ..Selection::default() };
        let addresses: Vec<_> = ranked(&listed(&catalog, &[]), &selection, || 0.0)
            .iter()
            .flat_map(Peer::addresses)
            .collect();
        assert_eq!(
            addresses,
            [format!("/ip4/127.0.0.1/tcp/1/p2p/{}", catalog[2].peer_id), elsewhere]
        );
    }

    #[test]
    fn an_address_gains_its_routers_id_or_is_dropped_for_naming_another() {
        let (mut entry, other) = (router("", 0, 0), router("", 0, 0).peer_id);
        entry.addresses.extend([format!("/ip4/127.0.0.1/tcp/2/p2p/{other}"), "nonsense".into()]);
        assert_eq!(
            listed(&[entry.clone()], &[])[0].peer.addresses(),
            [format!("/ip4/127.0.0.1/tcp/1/p2p/{}", entry.peer_id)]
        );

        let saved = [1, 2].map(|port| format!("/ip4/127.0.0.1/tcp/{port}/p2p/{other}"));
        let grouped = listed(&[], &saved);
        assert_eq!((grouped.len(), grouped[0].peer.addresses()), (1, saved.into()));
    }
}
