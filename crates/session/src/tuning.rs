use std::time::Duration;

use crate::{Limits, TransportOptions};

const USUAL_UPKEEP: Duration = Duration::from_secs(30);
const SHORTEST_UPKEEP: Duration = Duration::from_millis(100);
pub(crate) const PING_PATIENCE: Duration = Duration::from_secs(10);

/// The settings that few programs need to touch. Change them with
/// [`Builder::tune`](crate::Builder::tune).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// What each peer may ask of this member.
    pub limits: Limits,
    /// How connections are made.
    pub transport: TransportOptions,
    /// The time between pulls of keys, bans and policy: 15 minutes, stretched by up to a tenth.
    /// With `None`, only events and [`Mesh::sync`](crate::Mesh::sync) cause one.
    pub pull_period: Option<Duration>,
    /// The longest delay, 2 s, before a pull that an event asks for. It keeps a whole mesh from
    /// asking at once.
    pub pull_jitter: Duration,
    /// The waits between tries at a router whose connection dropped: 2, 4 and 8 s.
    pub redial_waits: Vec<Duration>,
    /// How often a failed refresh or pull is tried again. The default is 30 s. A shorter period also
    /// cuts [`TransportOptions::silence_limit`] to 10 s more than itself.
    pub upkeep_period: Duration,
    /// How often the backend of an announced service is probed. The default is 10 s.
    pub probe_period: Duration,
    /// The largest MCP message, in bytes. The default is 8 MiB, as on a Go node. A stream ends if
    /// its other side sends a larger one, so set it alike on callers and providers.
    pub message_limit: usize,
    /// How long a provider may take to open an MCP session, for which it may have to start a
    /// server. The default is a minute.
    pub start_limit: Duration,
}

impl Tuning {
    pub(crate) fn upkeep_period(&self) -> Duration {
        self.upkeep_period.clamp(SHORTEST_UPKEEP, Duration::from_hours(1))
    }

    pub(crate) fn host_options(&self) -> TransportOptions {
        let mut options = self.transport.clone();
        if self.upkeep_period < USUAL_UPKEEP {
            options.silence_limit = options.silence_limit.min(self.upkeep_period + PING_PATIENCE);
        }
        options
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            transport: TransportOptions::default(),
            pull_period: Some(Duration::from_mins(15)),
            pull_jitter: Duration::from_secs(2),
            redial_waits: [2, 4, 8].map(Duration::from_secs).into(),
            upkeep_period: USUAL_UPKEEP,
            probe_period: Duration::from_secs(10),
            message_limit: meshling_mcp_relay::MAX_MESSAGE,
            start_limit: meshling_mcp_relay::START_LIMIT,
        }
    }
}
