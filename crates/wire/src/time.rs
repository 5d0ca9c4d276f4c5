//! Conversions between protobuf timestamps and [`SystemTime`].

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use prost_types::Timestamp;

/// The last second of the year 9999.
const MAX_SECONDS: u64 = 253_402_300_799;

/// The instant of a timestamp, or `None` unless it is well formed and within 1970 to 9999.
pub fn instant(timestamp: Timestamp) -> Option<SystemTime> {
    let seconds =
        u64::try_from(timestamp.seconds).ok().filter(|s| (1..=MAX_SECONDS).contains(s))?;
    let nanos = u32::try_from(timestamp.nanos).ok().filter(|&nanos| nanos < 1_000_000_000)?;
    UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))
}

/// Whole seconds since the Unix epoch, or zero before it.
pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// The instant `seconds` after the Unix epoch, at most the end of the year 9999.
pub fn from_unix_seconds(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds.min(MAX_SECONDS))
}
