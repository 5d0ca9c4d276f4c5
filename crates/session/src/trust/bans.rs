use std::collections::{BTreeMap, BTreeSet};

use meshling_identity::PeerId;

/// The banned peers. Bans are ordered by when this member heard of them, and not by any clock,
/// since the control plane's may differ from ours.
#[derive(Default)]
pub(crate) struct Bans {
    /// Each with the moment at which it was last known to be banned.
    known: BTreeMap<PeerId, Moment>,
    /// Those that `/revocations` lists.
    revoked: BTreeSet<PeerId>,
    last_moment: Moment,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Bans {
    pub(crate) fn contains(&self, peer: PeerId) -> bool {
        self.known.contains_key(&peer) || self.revoked.contains(&peer)
    }

    pub(crate) fn peers(&self) -> Vec<PeerId> {
        let all: BTreeSet<_> = self.known.keys().chain(&self.revoked).copied().collect();
        all.into_iter().collect()
    }

    pub(crate) fn now(&mut self) -> Moment {
        self.last_moment.0 += 1;
        self.last_moment
    }

    pub(crate) fn add(&mut self, peer: PeerId) {
        let now = self.now();
        self.known.insert(peer, now);
    }

    /// Adopts the whole list as it was asked for at `asked_at`. A ban since then stays, because
    /// the answer may have been on its way already.
    pub(crate) fn reconcile(&mut self, listed: impl IntoIterator<Item = PeerId>, asked_at: Moment) {
        self.known.retain(|_, at| *at >= asked_at);
        for peer in listed {
            self.known.entry(peer).or_insert(asked_at);
        }
    }

    pub(crate) fn set_revoked(&mut self, peers: impl IntoIterator<Item = PeerId>) {
        self.revoked = peers.into_iter().collect();
    }
}

#[cfg(test)]
mod tests {
    use meshling_identity::Identity;

    use super::*;

    #[test]
    fn a_list_lifts_only_the_bans_that_are_older_than_its_request() {
        let [older, again, newer, listed] = [(); 4].map(|()| Identity::generate().peer_id());
        let mut bans = Bans::default();
        bans.add(older);
        bans.add(again);
        let asked_at = bans.now();
        bans.add(again);
        bans.add(newer);

        bans.reconcile([listed], asked_at);
        assert_eq!(
            [older, again, newer, listed].map(|peer| bans.contains(peer)),
            [false, true, true, true]
        );

        let later = bans.now();
        bans.reconcile([], later);
        assert_eq!(bans.peers(), []);
    }
}
