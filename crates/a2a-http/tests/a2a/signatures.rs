//! Signed cards. That the official SDK agrees is tested against it.

use meshling_a2a_http::{AgentCard, CARD_PATH, Error, SigningKey, TrustedKeys};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384};
use serde_json::{Value, json};

use crate::support::{agent, client_of, http};

fn keys(pem: &str) -> (SigningKey, TrustedKeys) {
    let key = SigningKey::from_pem("key-1", pem).unwrap();
    let trusted = TrustedKeys::from_json(key.public_keys()).unwrap();
    (key, trusted)
}

/// As OpenSSL writes it: the header of RFC 8410, and the 32 bytes of the key.
fn ed25519_pem() -> String {
    let mut der = hex::decode("302e020100300506032b657004220420").unwrap();
    der.extend([(); 2].iter().flat_map(|()| uuid::Uuid::new_v4().into_bytes()));
    pem::encode(&pem::Pem::new("PRIVATE KEY", der))
}

#[tokio::test]
async fn only_an_unchanged_card_of_a_trusted_key_is_believed() {
    let makers: [fn() -> String; 3] = [
        || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem(),
        || KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap().serialize_pem(),
        ed25519_pem,
    ];
    for make in makers {
        let [(key, trusted), (_, other)] = [(); 2].map(|()| keys(&make()));
        let signed = agent().with_signed_card("http://agent.test", key).unwrap();
        assert!(client_of(&signed).trusting(trusted.clone()).send("0").await.is_ok());
        for (agent, keys) in [(&signed, &other), (&agent(), &trusted)] {
            let error = client_of(agent).trusting(keys.clone()).send("0").await.unwrap_err();
            assert!(matches!(&error, Error::Card(cause) if matches!(**cause, Error::Unverified)));
        }

        let (_, _, card) =
            http(&signed, &format!("GET {CARD_PATH}"), &[("host", "evil.test")], Value::Null).await;
        let card: AgentCard = serde_json::from_value(card).unwrap();
        assert!(!card.to_json().contains("evil.test"));
        let redirected =
            card.clone().with("supportedInterfaces", json!([{"url": "http://evil.test"}]));
        assert!(matches!(trusted.verify(redirected), Err(Error::Unverified)));
        let unsigned_member = trusted.verify(card.with("url", "http://evil.test")).unwrap();
        assert!(!unsigned_member.to_json().contains("evil.test"));
    }
}

#[test]
fn a_key_file_reads_the_same_however_it_was_saved_and_another_file_is_refused() {
    let pem = KeyPair::generate().unwrap().serialize_pem();
    let public = keys(&pem).0.public_keys();
    for saved in
        [pem.replace('\n', "\r\n"), format!("\u{feff}{pem}"), format!("\n  {}", pem.trim())]
    {
        assert_eq!(keys(&saved).0.public_keys(), public);
    }
    assert!(TrustedKeys::from_json(format!("\u{feff}{public}\r\n")).is_ok());
    for wrong in [KeyPair::generate().unwrap().public_key_pem(), public, String::new()] {
        assert!(matches!(SigningKey::from_pem("key-1", wrong), Err(Error::InvalidKey(_))));
    }
}
