//! Which control-plane keys to trust, and which events to believe. Whoever answers the control
//! plane's URL does not become its trust root: only a key that is already trusted can vouch.
//! The one exception is a member that must enroll again because none is left, unless its keys are
//! [pinned](crate::Enrollment::pin_keys).

use std::time::SystemTime;

use meshling_identity::{Identity, PublicKey, is_fresh};
use meshling_wire::{fields, pb, time};
use prost::Message;

const SIGNATURE_FIELD: u32 = 5;

/// The keys of a `/keys` answer, if it is fresh and one of `trusted` signed it.
pub fn verify_keys(
    answer: &pb::KeysResponse,
    trusted: &[PublicKey],
    now: SystemTime,
) -> Result<Vec<PublicKey>, TrustError> {
    if answer.public_keys.is_empty() || answer.public_keys.len() != answer.signatures.len() {
        return Err(TrustError::Malformed(
            "it needs at least one key, and one signature for each".into(),
        ));
    }
    check_fresh(answer.sign_time, now)?;
    let keys = answer.public_keys.iter().map(|raw| PublicKey::from_raw(raw));
    let keys = keys
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| TrustError::Malformed(error.to_string()))?;
    let signed = pb::KeysResponse { signatures: Vec::new(), ..answer.clone() }.encode_to_vec();
    let vouches = |(key, signature): (&PublicKey, &Vec<u8>)| {
        trusted.contains(key) && key.verifies(&signed, signature)
    };
    if keys.iter().zip(&answer.signatures).any(vouches) {
        Ok(keys)
    } else {
        Err(TrustError::Untrusted)
    }
}

/// The `/keys` answer of a control plane that holds `keys`.
pub fn sign_keys(keys: &[Identity], now: SystemTime) -> pb::KeysResponse {
    let public_keys = keys.iter().map(|key| key.public_key().to_raw().to_vec()).collect();
    let answer =
        pb::KeysResponse { public_keys, sign_time: Some(now.into()), signatures: Vec::new() };
    let signed = answer.encode_to_vec();
    pb::KeysResponse { signatures: keys.iter().map(|key| key.sign(&signed)).collect(), ..answer }
}

/// The event in `data`, if it is fresh and one of `trusted` signed it.
pub fn verify_event(
    data: &[u8],
    trusted: &[PublicKey],
    now: SystemTime,
) -> Result<pb::MeshEvent, TrustError> {
    let event =
        pb::MeshEvent::decode(data).map_err(|error| TrustError::Malformed(error.to_string()))?;
    // The signature covers fields that a newer control plane has added, too.
    let mut signed = pb::MeshEvent { signature: Vec::new(), ..event.clone() }.encode_to_vec();
    let newer =
        fields::split(data).into_iter().flatten().filter(|field| field.number > SIGNATURE_FIELD);
    signed.extend(newer.flat_map(|field| field.encoded));
    if !trusted.iter().any(|key| key.verifies(&signed, &event.signature)) {
        return Err(TrustError::Untrusted);
    }
    check_fresh(event.event_time, now)?;
    Ok(event)
}

/// The bytes in which a control plane publishes `event`.
pub fn sign_event(mut event: pb::MeshEvent, key: &Identity) -> Vec<u8> {
    event.signature.clear();
    event.signature = key.sign(&event.encode_to_vec());
    event.encode_to_vec()
}

/// Why a key list or an event is not believed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TrustError {
    /// It does not have the right form.
    #[error("it is malformed: {0}")]
    Malformed(String),
    /// It is a replay, or one of the two clocks is wrong.
    #[error("it was not signed within 5 minutes of now; check this machine's clock")]
    Stale,
    /// No trusted key signed it.
    #[error("no trusted key signed it")]
    Untrusted,
}

fn check_fresh(signed_at: Option<time::Timestamp>, now: SystemTime) -> Result<(), TrustError> {
    let signed_at = signed_at
        .and_then(time::instant)
        .ok_or_else(|| TrustError::Malformed("it has no time".into()))?;
    if is_fresh(signed_at, now) { Ok(()) } else { Err(TrustError::Stale) }
}
