//! Private keys, on aws-lc.

use aws_lc_rs::{
    digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest},
    rand::SystemRandom,
    signature::{
        ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair,
        Ed25519KeyPair, KeyPair as _, RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaKeyPair,
    },
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;

use crate::Error;

pub(crate) enum KeyPair {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl KeyPair {
    /// A new key, as PKCS#8.
    pub(crate) fn generate_p256() -> Option<Vec<u8>> {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).ok()?;
        Some(key.to_pkcs8v1().ok()?.as_ref().into())
    }

    /// The key, and its public point.
    pub(crate) fn read_p256(der: &[u8]) -> Option<(Self, Vec<u8>)> {
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der).ok()?;
        let point = key.public_key().as_ref().into();
        Some((Self::Ecdsa(key), point))
    }

    /// A key of any kind, and the name of its usual algorithm.
    pub(crate) fn read(der: &[u8]) -> Option<(Self, &'static str)> {
        let ecdsa = |curve, name| {
            Some((Self::Ecdsa(EcdsaKeyPair::from_private_key_der(curve, der).ok()?), name))
        };
        ecdsa(&ECDSA_P256_SHA256_FIXED_SIGNING, "ES256")
            .or_else(|| ecdsa(&ECDSA_P384_SHA384_FIXED_SIGNING, "ES384"))
            .or_else(|| {
                Some((
                    Self::Ed25519(Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok()?),
                    "EdDSA",
                ))
            })
            .or_else(|| {
                Some((
                    Self::Rsa(
                        RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?,
                    ),
                    "RS256",
                ))
            })
    }

    pub(crate) fn is_rsa(&self) -> bool {
        matches!(self, Self::Rsa(_))
    }

    /// The members of a JWS header that name this key's certificate.
    pub(crate) fn thumbprints(&self, certificate: &[u8]) -> [(&'static str, Vec<u8>); 2] {
        [("x5t", &SHA1_FOR_LEGACY_USE_ONLY), ("x5t#S256", &SHA256)]
            .map(|(member, hash)| (member, digest(hash, certificate).as_ref().into()))
    }

    pub(crate) fn sign(&self, header: &Value, claims: &Value) -> Result<String, Error> {
        let input = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let (message, random) = (input.as_bytes(), SystemRandom::new());
        let signature = match self {
            Self::Ecdsa(key) => {
                key.sign(&random, message).map(|signature| signature.as_ref().into())
            }
            Self::Ed25519(key) => Ok(key.sign(message).as_ref().into()),
            Self::Rsa(key) => {
                let padding =
                    if header["alg"] == "PS256" { &RSA_PSS_SHA256 } else { &RSA_PKCS1_SHA256 };
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(padding, &random, message, &mut signature).map(|()| signature)
            }
        };
        let signature = signature.map_err(|_| Error::Key("signing failed".into()))?;
        Ok(format!("{input}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}
