use std::{sync::Arc, time::Duration};

use crate::{Resolver, transport::SystemResolver};

/// How a [`Host`](crate::Host) connects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How many streams this side may have open on one connection. Further ones wait their turn.
    /// The default of 480 stays under the 512 at which other libp2p peers may hang up.
    pub max_streams: usize,
    /// How long a peer may be silent, though it is pinged, before its connection is closed. The
    /// default is 40 s. After half of that, new streams look for another connection.
    pub silence_limit: Duration,
    /// How many connections peers may have made to this host. Past that, an idle one makes room.
    /// The default is 4,096.
    pub max_inbound_connections: usize,
    /// Leaves TLS out, as a browser must.
    pub noise_only: bool,
    /// With the `quic` feature: tries to replace circuits with direct connections. The UDP port
    /// that dials a router over QUIC then accepts connections too. It is on by default.
    pub hole_punching: bool,
    /// DER certificates that `wss` trusts besides the system's.
    pub extra_roots: Vec<Vec<u8>>,
    /// Where names are looked up.
    pub resolver: Arc<dyn Resolver>,
}

impl Options {
    pub(crate) fn max_outbound(&self) -> usize {
        self.max_streams.clamp(1, crate::connection::MAX_STREAMS)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_streams: 480,
            silence_limit: Duration::from_secs(40),
            max_inbound_connections: 4096,
            noise_only: false,
            hole_punching: true,
            extra_roots: Vec::new(),
            resolver: Arc::new(SystemResolver),
        }
    }
}
