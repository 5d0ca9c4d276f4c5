//! Telling whatever follows the grants, such as a toolbox, that they have changed.

use futures::{Stream, channel::mpsc::unbounded};
use tokio::sync::mpsc;

use crate::{Error, Swarmd};

/// One [`Swarmd::refresh`], which waits until this has been dropped.
#[derive(Clone, Debug)]
pub struct Refresh {
    _awaited: mpsc::Sender<()>,
}

impl Swarmd {
    /// Forgets the agents' cards, has every toolbox on this runtime look the grants up again, and
    /// waits for them. It fails if the registry does not answer.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.kept.forget_cards();
        let (_awaited, mut dropped) = mpsc::channel(1);
        let refresh = Refresh { _awaited };
        self.followers
            .lock()
            .retain(move |follower| follower.unbounded_send(refresh.clone()).is_ok());
        let (registry, _) = tokio::join!(self.subscriptions(), dropped.recv());
        registry.map(drop)
    }

    /// For a catalogue of your own that follows the grants: one item for each later
    /// [`refresh`](Self::refresh). That waits until the item has been dropped, so keep reading the
    /// stream, or drop it.
    pub fn refreshes(&self) -> impl Stream<Item = Refresh> + Send + use<> {
        let ((follower, refreshes), mut followers) = (unbounded(), self.followers.lock());
        followers.retain(|follower| !follower.is_closed());
        followers.push(follower);
        refreshes
    }
}
