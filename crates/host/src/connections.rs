//! The table of a host's open connections.

use std::collections::{HashMap, VecDeque};

use meshling_identity::PeerId;

use crate::{Connection, Error};

/// Enough for a circuit through each of many routers, and for those that are being replaced.
const MAX_INBOUND_OF_A_PEER: usize = 64;

#[derive(Default)]
pub(crate) struct Connections {
    by_peer: HashMap<PeerId, Vec<Connection>>,
    /// Those that their peers made, oldest first.
    inbound: VecDeque<Connection>,
}

impl Connections {
    /// Oldest first.
    pub(crate) fn with(&self, peer: PeerId) -> &[Connection] {
        self.by_peer.get(&peer).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn by_peer(&self) -> impl Iterator<Item = &Vec<Connection>> {
        self.by_peer.values()
    }

    pub(crate) fn add(&mut self, connection: Connection) {
        self.by_peer.entry(connection.peer()).or_default().push(connection);
    }

    /// Counts a connection that its peer made. At a limit, the oldest idle one makes room.
    pub(crate) fn admit(&mut self, connection: &Connection, limit: usize) -> Result<(), Error> {
        let peer = connection.peer();
        self.make_room(MAX_INBOUND_OF_A_PEER, |other| other.peer() == peer)?;
        self.make_room(limit, |_| true)?;
        self.inbound.push_back(connection.clone());
        Ok(())
    }

    pub(crate) fn remove(&mut self, ended: &Connection) {
        self.inbound.retain(|connection| connection != ended);
        let to_peer = self.by_peer.entry(ended.peer()).or_default();
        to_peer.retain(|connection| connection != ended);
        if to_peer.is_empty() {
            self.by_peer.remove(&ended.peer());
        }
    }

    fn make_room(&self, limit: usize, counts: impl Fn(&Connection) -> bool) -> Result<(), Error> {
        let counted = || self.inbound.iter().filter(|open| counts(open) && !open.is_closed());
        if self.inbound.len() < limit || counted().count() < limit {
            return Ok(());
        }
        let idle = counted().find(|open| open.is_idle()).ok_or_else(|| {
            tracing::warn!("refused a connection past the limit of {limit} that are in use");
            Error::failed("accept")(format!("over the limit of {limit} connections"))
        })?;
        idle.close();
        Ok(())
    }
}
