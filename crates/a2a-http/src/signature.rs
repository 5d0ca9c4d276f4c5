//! Signed cards: a JWS over the card's canonical JSON.

use std::{fmt, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, crypto,
    jwk::{Jwk, JwkSet},
};
use serde_json::{Value, json};

use crate::{
    AgentCard, Error,
    card::{OLD_MEMBERS, text},
};

/// Each costs a signature check, and a card comes from a stranger.
const MAX_SIGNATURES: usize = 8;
/// The spec keeps these in what is signed even when they are empty.
const REQUIRED: [&str; 8] = [
    "name",
    "description",
    "version",
    "capabilities",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
    "tags",
];
/// The spec leaves these out of what is signed when they are false, as protobuf does.
const PLAIN_FLAGS: [&str; 2] = ["required", "pkceRequired"];

/// A client and an agent hold their keys as closures, so that a program with no keys links no cryptography.
pub(crate) type Verifier = Arc<dyn Fn(AgentCard) -> Result<AgentCard, Error> + Send + Sync>;
pub(crate) type Signer = Arc<dyn Fn(&AgentCard) -> Result<Vec<Value>, Error> + Send + Sync>;

/// A private key that signs an agent's card.
#[derive(Clone)]
pub struct SigningKey {
    key: EncodingKey,
    algorithm: Algorithm,
    public: Jwk,
}

impl SigningKey {
    /// Reads a P-256, P-384 or Ed25519 key from PEM, as `openssl genpkey` writes it. Verifiers
    /// know it by `key_id`.
    pub fn from_pem(key_id: &str, pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        let wanted = "give an unencrypted P-256, P-384 or Ed25519 private key, as PKCS#8 in PEM";
        let unusable = || Error::InvalidKey(wanted.into());
        let der = pem::parse(pem).map_err(|_| unusable())?.into_contents();
        let readings = [
            (Algorithm::ES256, EncodingKey::from_ec_der(&der)),
            (Algorithm::ES384, EncodingKey::from_ec_der(&der)),
            (Algorithm::EdDSA, EncodingKey::from_ed_der(&der)),
        ];
        let usable = readings.into_iter().find_map(|(algorithm, key)| {
            let mut public = Jwk::from_encoding_key(&key, algorithm).ok()?;
            public.common.key_id = Some(key_id.into());
            Some(Self { key, algorithm, public })
        });
        usable.ok_or_else(unusable)
    }

    /// Its public half as a JWK set, for [`TrustedKeys::from_json`] or any other verifier.
    pub fn public_keys(&self) -> String {
        json!({"keys": [self.public]}).to_string()
    }

    /// One signature for each reading of the spec, where they differ on this card.
    pub(crate) fn sign(&self, card: &AgentCard) -> Result<Vec<Value>, Error> {
        let header =
            json!({"alg": self.algorithm, "typ": "JOSE", "kid": self.public.common.key_id});
        let protected = URL_SAFE_NO_PAD.encode(header.to_string());
        let sign = |payload| {
            let signed = format!("{protected}.{payload}");
            let signature = crypto::sign(signed.as_bytes(), &self.key, self.algorithm)
                .map_err(|error| Error::InvalidKey(error.to_string()))?;
            Ok(json!({"protected": protected, "signature": signature}))
        };
        payloads(&without_old_members(card.clone())).into_iter().map(sign).collect()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("id", &self.public.common.key_id).finish_non_exhaustive()
    }
}

/// The public keys whose signatures on a card are believed. A key that a card names is never
/// fetched, since a forger could name any.
#[derive(Clone, Debug)]
pub struct TrustedKeys(Vec<(Option<String>, DecodingKey)>);

impl TrustedKeys {
    /// Reads a JWK set.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, Error> {
        let json = json.as_ref();
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let set: JwkSet = serde_json::from_slice(json)
            .map_err(|error| Error::InvalidKey(format!("it is not a JWK set: {error}")))?;
        let keys = set.keys.iter().map(|jwk| {
            let key =
                DecodingKey::from_jwk(jwk).map_err(|error| Error::InvalidKey(error.to_string()));
            Ok((jwk.common.key_id.clone(), key?))
        });
        keys.collect::<Result<_, _>>().map(Self)
    }

    /// The card, if one of these keys has signed it. Members of 0.3 that were added after the
    /// signing are left out. It fails with [`Error::Unverified`].
    pub fn verify(&self, card: AgentCard) -> Result<AgentCard, Error> {
        let is_signed = |card: &AgentCard| {
            let payloads = payloads(card);
            let mut signatures = card.list("signatures").take(MAX_SIGNATURES);
            signatures.any(|entry| payloads.iter().any(|payload| self.has_signed(entry, payload)))
        };
        [without_old_members(card.clone()), card]
            .into_iter()
            .find(is_signed)
            .ok_or(Error::Unverified)
    }

    fn has_signed(&self, entry: &Value, payload: &str) -> bool {
        let protected = text(entry.get("protected"));
        let header = URL_SAFE_NO_PAD.decode(protected).ok();
        let Some(header) = header.and_then(|json| serde_json::from_slice::<Header>(&json).ok())
        else {
            return false;
        };
        let signed = format!("{protected}.{payload}");
        self.0.iter().any(|(id, key)| {
            (id.is_none() || *id == header.kid)
                && key.family().algorithms().contains(&header.alg)
                && crypto::verify(text(entry.get("signature")), signed.as_bytes(), key, header.alg)
                    .unwrap_or(false)
        })
    }
}

fn without_old_members(mut card: AgentCard) -> AgentCard {
    card.0.retain(|name, _| !OLD_MEMBERS.contains(&name.as_str()));
    card
}

/// What a signature may cover. The official SDKs drop every empty value, where the spec keeps some.
fn payloads(card: &AgentCard) -> Vec<String> {
    let payload = |kept: &[&str]| {
        let mut json = Value::from(card.0.clone());
        json["signatures"] = Value::Null;
        drop_defaults(&mut json, kept);
        Some(URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(&json).ok()?))
    };
    let mut payloads: Vec<_> = [&[][..], &REQUIRED].into_iter().filter_map(payload).collect();
    payloads.dedup();
    payloads
}

/// Returns whether anything is left of `json`.
fn drop_defaults(json: &mut Value, kept: &[&str]) -> bool {
    match json {
        Value::Object(members) => {
            members.retain(|name, value| {
                let is_unset_flag = *value == false && PLAIN_FLAGS.contains(&name.as_str());
                (drop_defaults(value, kept) && !is_unset_flag) || kept.contains(&name.as_str())
            });
            !members.is_empty()
        }
        Value::Array(items) => {
            items.retain_mut(|item| drop_defaults(item, kept));
            !items.is_empty()
        }
        Value::String(text) => !text.is_empty(),
        Value::Null => false,
        Value::Bool(_) | Value::Number(_) => true,
    }
}
