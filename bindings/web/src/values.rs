//! Arguments and results.

use std::{
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use meshling::{Caller, mcp::Json};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::error::{Result, invalid};

/// A time as JavaScript gives it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Milliseconds(pub(crate) Duration);

impl TryFrom<f64> for Milliseconds {
    type Error = String;

    fn try_from(count: f64) -> std::result::Result<Self, String> {
        // A longer one would overflow a clock.
        const LONGEST: f64 = 100.0 * 365.0 * 86_400.0;
        let time = Duration::try_from_secs_f64((count / 1000.0).clamp(f64::MIN, LONGEST));
        time.map(Self).map_err(|_| format!("{count} is not a number of milliseconds, 0 or more"))
    }
}

pub(crate) fn duration(count: Option<f64>) -> Result<Option<Duration>> {
    count.map(|count| Ok(Milliseconds::try_from(count).map_err(invalid)?.0)).transpose()
}

/// From a value, so that no error points into a text that its user never saw. Half of a surrogate
/// pair, as `slice` can leave, becomes U+FFFD.
pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    let value: Value = parsed::<Json>(text)?.parse().map_err(invalid)?;
    serde_path_to_error::deserialize(value).map_err(invalid)
}

pub(crate) fn parsed<T: FromStr<Err: ToString>>(text: &str) -> Result<T> {
    text.parse().map_err(invalid)
}

pub(crate) fn describe_caller(caller: &Caller) -> Value {
    json!({
        "peerId": caller.peer_id(),
        "principal": caller.principal(),
        "roles": caller.roles(),
        "labels": caller.labels(),
        "expiresAt": unix_milliseconds(caller.expires_at()),
    })
}

pub(crate) fn unix_milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub(crate) fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
