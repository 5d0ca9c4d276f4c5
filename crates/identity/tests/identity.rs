//! Keys, peer IDs and challenges.
#![allow(clippy::unwrap_used)]

#[path = "../../../testdata/vectors.rs"]
mod vectors;

use std::time::{Duration, UNIX_EPOCH};

use meshling_identity::{Challenge, ChallengeError, Domain, Identity, KeyError, PeerId, PublicKey};

#[test]
fn keys_ids_and_challenges_match_the_vectors() {
    for vector in vectors::entries("identity_vectors.json", "vectors") {
        let text = |member: &str| vector[member].as_str().unwrap();
        let bytes = |member| hex::decode(text(member)).unwrap();
        let identity = Identity::from_bytes(&bytes("libp2p_private_key")).unwrap();
        assert_eq!(identity.to_bytes(), bytes("libp2p_private_key"));
        assert_eq!(identity.public_key().to_string(), text("public_key"));
        assert_eq!(identity.public_key().to_libp2p(), bytes("libp2p_public_key"));
        assert_eq!(identity.peer_id().to_string(), text("peer_id"));
        assert_eq!(
            text("peer_id").parse::<PeerId>().unwrap().public_key(),
            Some(identity.public_key())
        );

        let millis = text("challenge").rsplit(':').next().unwrap().parse().unwrap();
        let challenge =
            Challenge::sign(&identity, Domain::Enroll, UNIX_EPOCH + Duration::from_millis(millis));
        assert_eq!(challenge.signature, bytes("signature"));
    }
}

#[test]
fn every_spelling_of_a_peer_id_displays_as_base58() {
    let cid: PeerId =
        "bafzaajaiaejcaa5ba677htqqxyoxbxiy45f4bglh4tldbg5fbvpr3xegmqjfkmny".parse().unwrap();
    assert_eq!(cid.to_string(), "12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB");

    let hashed = "QmYyQSo1c1Ym7orWxLYvCrM2EmxFTANf8wXmmE7DWjhx5N";
    let peer: PeerId = hashed.parse().unwrap();
    assert_eq!((peer.to_string().as_str(), peer.public_key()), (hashed, None));
}

#[test]
fn other_text_is_not_a_peer_id() {
    let raw_codec = "bafkreihio2netnokxd62q3ywsno52bz2g2vmi6vlyr2q7vmig7sbmx7tcq";
    for text in [
        "",
        "1",
        "é",
        "12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeS",
        raw_codec,
        &"1".repeat(1 << 20),
    ] {
        assert!(text.parse::<PeerId>().is_err(), "{text:.60}");
    }
}

#[test]
fn a_damaged_key_says_what_is_wrong_with_it() {
    let good = Identity::generate().to_bytes();
    let with_flipped = |index: usize| {
        let mut bytes = good.clone();
        bytes[index] ^= 1;
        Identity::from_bytes(&bytes).unwrap_err()
    };
    assert_eq!(
        Identity::from_bytes(&good[..67]).unwrap_err(),
        KeyError::Length { expected: 68, found: 67 }
    );
    assert_eq!([with_flipped(1), with_flipped(10)], [KeyError::NotEd25519, KeyError::Mismatched]);
    assert_eq!(
        PublicKey::from_raw(&[0; 36]).unwrap_err(),
        KeyError::Length { expected: 32, found: 36 }
    );
}

#[test]
fn a_challenge_holds_for_one_key_and_five_minutes_either_way() {
    let (identity, now) = (Identity::generate(), UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    let challenge = Challenge::sign(&identity, Domain::Refresh, now);
    let at = |time| challenge.verify(&identity.public_key(), Domain::Refresh, time);
    let (edge, past) = (Duration::from_mins(5), Duration::from_millis(300_001));

    assert_eq!([at(now - edge), at(now + edge)], [Ok(()); 2]);
    assert_eq!([at(now - past), at(now + past)], [Err(ChallengeError::Stale); 2]);
    assert_eq!(
        challenge.verify(&Identity::generate().public_key(), Domain::Refresh, now),
        Err(ChallengeError::BadSignature)
    );
    for unix_ms in [i64::MIN, 0, i64::MAX] {
        let odd = Challenge { unix_ms, ..challenge.clone() };
        assert_eq!(
            odd.verify(&identity.public_key(), Domain::Refresh, now),
            Err(ChallengeError::Stale)
        );
    }
}
