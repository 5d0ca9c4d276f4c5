//! Private keys, and the JWTs that they sign.

use std::{fmt, sync::Arc, time::UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use meshling_runtime::time::now;
use serde_json::{Value, json};

use crate::{Error, keys::KeyPair, login::random_text};

const ASSERTION_SECONDS: u64 = 300;

/// A client's private key, which it shows in place of a secret (`private_key_jwt`).
#[derive(Clone)]
pub struct SigningKey {
    key: Arc<KeyPair>,
    header: Value,
}

impl SigningKey {
    /// Reads an RSA, P-256, P-384 or Ed25519 key. If the text also has the key's certificate, its
    /// thumbprint goes with each signature, as Entra asks.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let blocks = pem::parse_many(text).unwrap_or_default();
        let der = blocks
            .iter()
            .find(|block| block.tag().ends_with("PRIVATE KEY"))
            .map(pem::Pem::contents);
        let (key, algorithm) = der.and_then(KeyPair::read).ok_or_else(|| {
            Error::Key("it must be RSA of 2,048 bits or more, P-256, P-384 or Ed25519, in PEM with no passphrase".into())
        })?;
        let mut header = json!({"alg": algorithm, "typ": "JWT"});
        if let Some(certificate) = blocks.iter().find(|block| block.tag() == "CERTIFICATE") {
            for (member, thumbprint) in key.thumbprints(certificate.contents()) {
                header[member] = URL_SAFE_NO_PAD.encode(thumbprint).into();
            }
        }
        Ok(Self { key: key.into(), header })
    }

    /// Sets the `kid` by which the provider knows it.
    #[must_use]
    pub fn with_id(mut self, id: &str) -> Self {
        self.header["kid"] = id.into();
        self
    }

    /// Fails unless the key can sign with this algorithm. An RSA key has a choice: `RS256` or `PS256`.
    pub fn with_algorithm(mut self, algorithm: &str) -> Result<Self, Error> {
        let own = &self.header["alg"];
        if own != algorithm && !(self.key.is_rsa() && matches!(algorithm, "RS256" | "PS256")) {
            return Err(Error::Key(format!(
                "it signs with {own}, and not with the algorithm that was named"
            )));
        }
        self.header["alg"] = algorithm.into();
        Ok(self)
    }

    pub(crate) fn assertion(&self, client_id: &str, audience: &str) -> Result<String, Error> {
        let issued_at = unix_time();
        let claims = json!({
            "iss": client_id, "sub": client_id, "aud": audience, "jti": random_text::<16>(),
            "iat": issued_at, "nbf": issued_at, "exp": issued_at + ASSERTION_SECONDS,
        });
        self.key.sign(&self.header, &claims)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("header", &self.header).finish_non_exhaustive()
    }
}

pub(crate) fn unix_time() -> u64 {
    now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
