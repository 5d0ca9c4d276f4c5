use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;

use crate::Event;

const TIMESTAMP: HeaderName = HeaderName::from_static("x-swarmd-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("x-swarmd-signature");
const EVENT_TYPE: HeaderName = HeaderName::from_static("x-swarmd-event-type");
const WINDOW: Duration = Duration::from_mins(5);

/// The key that an agent shares with the platform.
#[derive(Clone)]
pub struct Secret {
    key: Hmac<Sha256>,
    is_empty: bool,
    window: Duration,
}

impl Secret {
    /// The key is the text's own bytes, even if it looks like hex.
    pub fn new(text: &str) -> Self {
        let key = Hmac::new_from_slice(text.as_bytes()).expect("HMAC takes a key of any length");
        Self { key, is_empty: text.is_empty(), window: WINDOW }
    }

    /// How far a delivery's time may be from now, either way, instead of 5 minutes.
    #[must_use]
    pub fn with_window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// The headers of a delivery of `body`.
    pub fn sign(&self, event: &Event, body: &[u8], now: SystemTime) -> HeaderMap {
        let timestamp = HeaderValue::from(seconds(now));
        let signature = hex::encode(self.mac(timestamp.as_bytes(), body).finalize().into_bytes());
        let headers = [
            (SIGNATURE, signature.parse().ok()),
            (EVENT_TYPE, event.name().parse().ok()),
            (TIMESTAMP, Some(timestamp)),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Checks a delivery in constant time. `body` must be the very bytes that were received. This
    /// keeps no state, so it accepts a repeat: see [`Replays`](crate::Replays).
    pub fn verify(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: SystemTime,
    ) -> Result<Delivery, Refusal> {
        if self.is_empty {
            return Err(Refusal::NoSecret);
        }
        let header = |name| headers.get(name).map(HeaderValue::as_bytes);
        let (timestamp, signature) =
            header(TIMESTAMP).zip(header(SIGNATURE)).ok_or(Refusal::MissingHeader)?;
        if timestamp.is_empty() || !timestamp.iter().all(u8::is_ascii_digit) {
            return Err(Refusal::BadTimestamp);
        }
        let window = self.window.as_secs();
        let sent_at = String::from_utf8_lossy(timestamp).parse::<u64>().ok();
        let sent_at = sent_at
            .filter(|at| at.abs_diff(seconds(now)) <= window)
            .ok_or(Refusal::OutsideWindow)?;

        let mut tag = [0; 32];
        let is_valid = !signature.iter().any(u8::is_ascii_uppercase)
            && hex::decode_to_slice(signature, &mut tag).is_ok()
            && self.mac(timestamp, body).verify_slice(&tag).is_ok();
        if !is_valid {
            return Err(Refusal::BadSignature);
        }
        let event = Event::named(&String::from_utf8_lossy(header(EVENT_TYPE).unwrap_or_default()));
        Ok(Delivery { event, id: (sent_at.saturating_add(window), tag) })
    }

    fn mac(&self, timestamp: &[u8], body: &[u8]) -> Hmac<Sha256> {
        self.key.clone().chain_update(timestamp).chain_update(".").chain_update(body)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("window", &self.window).finish_non_exhaustive()
    }
}

/// The last second in which a delivery is accepted, and its signature.
pub(crate) type DeliveryId = (u64, [u8; 32]);

/// A delivery that has been verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    event: Event,
    pub(crate) id: DeliveryId,
}

impl Delivery {
    /// What it says has happened.
    pub fn event(&self) -> &Event {
        &self.event
    }
}

/// Why a delivery was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The secret is empty.
    #[error("the webhook secret is empty")]
    NoSecret,
    /// The time or the signature is absent.
    #[error("X-Swarmd-Timestamp or X-Swarmd-Signature is missing")]
    MissingHeader,
    /// The time is not a whole number.
    #[error("X-Swarmd-Timestamp is not a whole number of seconds")]
    BadTimestamp,
    /// The time is too far from now.
    #[error("X-Swarmd-Timestamp is too far from now")]
    OutsideWindow,
    /// The signature is not this secret's, for this time and body.
    #[error("the signature does not match")]
    BadSignature,
}

pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
