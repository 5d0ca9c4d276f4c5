use std::time::{Duration, SystemTime};

use meshling_enroll::trust::{TrustError, sign_event, sign_keys, verify_event, verify_keys};
use meshling_identity::Identity;
use meshling_wire::{pb::MeshEvent, time::from_unix_seconds};
use prost::Message;

/// The identity whose seed is the bytes 0 to 31, for which other SDKs' answers are known.
fn known_signer() -> Identity {
    let public =
        hex::decode("03a107bff3ce10be1d70dd18e74bc09967e4d6309ba50d5f1ddc8664125531b8").unwrap();
    Identity::from_bytes(&[vec![8, 1, 0x12, 0x40], (0..32).collect(), public].concat()).unwrap()
}

fn then() -> SystemTime {
    from_unix_seconds(1_700_000_000)
}

#[test]
fn keys_and_events_are_signed_over_the_bytes_that_the_python_sdk_expects() {
    let signer = known_signer();
    let signed = hex::decode(
        "0a2003a107bff3ce10be1d70dd18e74bc09967e4d6309ba50d5f1ddc8664125531b812080880e2cfaa061005",
    )
    .unwrap();
    assert_eq!(
        sign_keys(std::slice::from_ref(&signer), then() + Duration::from_nanos(5)).signatures,
        [signer.sign(&signed)]
    );

    let peer_id = "12D3KooWP8iKhDf3iCMo2H3butNVfdTUtYwYWYQ75jTGnynXPFMp".into();
    let ban = sign_event(
        MeshEvent { peer_id, event_time: Some(then().into()), ..Default::default() },
        &signer,
    );
    assert_eq!(
        hex::encode(verify_event(&ban, &[signer.public_key()], then()).unwrap().signature),
        "19bb23fb403617c7e5bbf121741a9fdff8e60c42538c6944e0e8fc5aee3d1af6\
         19aa55df2caa0b358e512f23b068fbe7215970915cbd897fa9a12cbc3a5c7706"
    );
}

#[test]
fn a_list_of_keys_needs_a_fresh_signature_by_a_key_that_is_both_listed_and_trusted() {
    let [old, new, stranger] = [(); 3].map(|()| Identity::generate());
    let (trusted, answer) = ([old.public_key()], sign_keys(&[new.clone(), old.clone()], then()));
    let edge = then() + Duration::from_mins(5);
    assert_eq!(verify_keys(&answer, &trusted, edge), Ok(vec![new.public_key(), old.public_key()]));
    assert_eq!(
        verify_keys(&answer, &trusted, edge + Duration::from_nanos(1)),
        Err(TrustError::Stale)
    );
    assert_eq!(verify_keys(&answer, &[], then()), Err(TrustError::Untrusted));
    assert_eq!(
        verify_keys(&sign_keys(&[new], then()), &trusted, then()),
        Err(TrustError::Untrusted)
    );

    let mut forged = answer.clone();
    forged.public_keys[0] = stranger.public_key().to_raw().into();
    assert_eq!(verify_keys(&forged, &trusted, then()), Err(TrustError::Untrusted));
    forged.signatures.pop();
    assert!(matches!(verify_keys(&forged, &trusted, then()), Err(TrustError::Malformed(_))));
}

#[test]
fn an_event_is_verified_with_its_unknown_fields_and_only_while_fresh() {
    let (signer, event) =
        (Identity::generate(), MeshEvent { event_time: Some(then().into()), ..Default::default() });
    let (trusted, newer_field) = ([signer.public_key()], vec![0x30, 7]);
    let signature = signer.sign(&[event.encode_to_vec(), newer_field.clone()].concat());
    let newer =
        [MeshEvent { signature, ..event.clone() }.encode_to_vec(), newer_field.clone()].concat();
    assert!(verify_event(&newer, &trusted, then()).is_ok());

    let plain = sign_event(event, &signer);
    assert_eq!(
        verify_event(&[plain.clone(), newer_field].concat(), &trusted, then()),
        Err(TrustError::Untrusted)
    );
    assert_eq!(
        verify_event(&plain, &trusted, then() + Duration::from_secs(301)),
        Err(TrustError::Stale)
    );
    assert!(matches!(
        verify_event(&sign_event(MeshEvent::default(), &signer), &trusted, then()),
        Err(TrustError::Malformed(_))
    ));
}
