//! Verifying against the Python SDK's verdicts, and remembering deliveries.
#![allow(clippy::unwrap_used)]

#[path = "../../../testdata/vectors.rs"]
mod vectors;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use meshling_webhook::{Event, Refusal, Replays, Secret, Seen};

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

#[test]
fn every_verdict_is_the_python_sdks() {
    for case in vectors::entries("swarmd.json", "webhook") {
        let headers = case["headers"].as_object().unwrap().iter();
        let headers = headers
            .map(|(name, value)| (name.parse().unwrap(), value.as_str().unwrap().parse().unwrap()));
        let body = STANDARD.decode(case["body_base64"].as_str().unwrap()).unwrap();
        let verdict = Secret::new(case["secret"].as_str().unwrap()).verify(
            &headers.collect(),
            &body,
            at(case["now"].as_u64().unwrap()),
        );
        let ours = verdict.err().map(|refusal| format!("{refusal:?}").to_lowercase());
        assert_eq!(
            ours,
            case["refusal"].as_str().map(|label| label.replace('_', "")),
            "{}",
            case["id"]
        );
    }
}

#[test]
fn a_time_is_digits_only_and_a_signature_that_is_not_ascii_is_just_wrong() {
    let secret = Secret::new("key");
    for (name, value, refusal) in [
        ("x-swarmd-timestamp", "+1000", Refusal::BadTimestamp),
        ("x-swarmd-timestamp", "1_000", Refusal::BadTimestamp),
        ("x-swarmd-signature", "é", Refusal::BadSignature),
    ] {
        let mut headers = secret.sign(&Event::AgentLifecycle, b"", at(1000));
        headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        assert_eq!(secret.verify(&headers, b"", at(1000)), Err(refusal));
    }
    let headers = secret.sign(&Event::named("agent_lifecycle"), b"", at(1000));
    assert!(!secret.verify(&headers, b"", at(1011)).unwrap().event().asks_for_refresh());
    assert_eq!(
        secret.with_window(Duration::from_secs(10)).verify(&headers, b"", at(1011)),
        Err(Refusal::OutsideWindow)
    );
}

#[test]
fn a_delivery_is_remembered_until_it_leaves_the_window() {
    let (secret, mut replays) = (Secret::new("key"), Replays::default());
    let sent = |now| {
        secret.verify(&secret.sign(&Event::TenantLifecycle, b"", at(now)), b"", at(now)).unwrap()
    };
    assert_eq!(replays.arrived(&sent(1000)), Seen::Never);
    replays.remember(&sent(1000), at(1000));
    replays.remember(&sent(1300), at(1300));
    assert_eq!(
        [1000; 3].map(|now| replays.arrived(&sent(now))),
        [Seen::Once, Seen::Often, Seen::Often]
    );
    replays.remember(&sent(1301), at(1301));
    assert_eq!(replays.arrived(&sent(1000)), Seen::Never);
}
