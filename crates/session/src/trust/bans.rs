use std::{collections::BTreeMap, time::SystemTime};

use meshling_identity::PeerId;

/// The banned peers, each with the time at which it was last known to be banned.
#[derive(Default)]
pub(crate) struct Bans(BTreeMap<PeerId, SystemTime>);

impl Bans {
    pub(crate) fn contains(&self, peer: PeerId) -> bool {
        self.0.contains_key(&peer)
    }

    pub(crate) fn peers(&self) -> Vec<PeerId> {
        self.0.keys().copied().collect()
    }

    pub(crate) fn add(&mut self, peer: PeerId, at: SystemTime) {
        self.0.entry(peer).and_modify(|known| *known = at.max(*known)).or_insert(at);
    }

    /// Adopts the whole list as it was asked for at `asked_at`. A ban since then stays, because
    /// the answer may have been on its way already.
    pub(crate) fn reconcile(
        &mut self,
        listed: impl IntoIterator<Item = PeerId>,
        asked_at: SystemTime,
    ) {
        self.0.retain(|_, at| *at >= asked_at);
        for peer in listed {
            self.add(peer, asked_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use meshling_identity::Identity;
    use meshling_wire::time::from_unix_seconds as at;

    use super::*;

    #[test]
    fn a_list_lifts_only_the_bans_that_are_older_than_its_request() {
        let [older, same, newer, listed] = [(); 4].map(|()| Identity::generate().peer_id());
        let mut bans = Bans::default();
        for (peer, seconds) in [(older, 9), (same, 10), (newer, 11), (newer, 5)] {
            bans.add(peer, at(seconds));
        }

        bans.reconcile([listed], at(10));
        assert_eq!(
            [older, same, newer, listed].map(|peer| bans.contains(peer)),
            [false, true, true, true]
        );

        bans.reconcile([], at(12));
        assert_eq!(bans.peers(), []);
    }
}
