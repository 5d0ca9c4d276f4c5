//! DPoP (RFC 9449): tokens that are good only with a proof from the key that asked for them.

use std::{collections::HashMap, fmt, panic::AssertUnwindSafe, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header::AUTHORIZATION};
use meshling_carrier::{Body, CarrierError, Http, Outcome, headers};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::{Origin, Url};

use crate::{Challenge, Error, keys::KeyPair, login::random_text, signing::unix_time};

pub(crate) const USE_NONCE: &str = "use_dpop_nonce";

/// The key that a token is bound to. It is a cheap clone, and serializes with its secret.
#[derive(Clone)]
pub struct DpopKey(Arc<Shared>);

struct Shared {
    key: KeyPair,
    text: SecretString,
    header: Value,
    /// The newest from the provider, and from the server.
    nonces: AssertUnwindSafe<Mutex<HashMap<Origin, String>>>,
}

impl DpopKey {
    /// A new P-256 key.
    pub fn generate() -> Result<Self, Error> {
        let der =
            KeyPair::generate_p256().ok_or_else(|| Error::Key("none could be made".into()))?;
        Self::from_text(&URL_SAFE_NO_PAD.encode(der))
    }

    /// Reads what [`to_text`](Self::to_text) wrote.
    pub fn from_text(text: &str) -> Result<Self, Error> {
        let key = URL_SAFE_NO_PAD.decode(text).ok().and_then(|der| KeyPair::read_p256(&der));
        let (key, point) = key.ok_or_else(|| Error::Key("it is not a DPoP key".into()))?;
        // An uncompressed point: a tag, and then both coordinates.
        let (x, y) = point[1..].split_at(32);
        let jwk = json!({"kty": "EC", "crv": "P-256", "x": URL_SAFE_NO_PAD.encode(x), "y": URL_SAFE_NO_PAD.encode(y)});
        Ok(Self(Arc::new(Shared {
            key,
            text: text.into(),
            header: json!({"typ": "dpop+jwt", "alg": "ES256", "jwk": jwk}),
            nonces: Default::default(),
        })))
    }

    /// The private key, to be kept with its token.
    pub fn to_text(&self) -> &SecretString {
        &self.0.text
    }

    /// Carries requests through `http`. One that has `token` as its bearer is sent with a proof
    /// instead, and once more if the server asks for a nonce.
    pub fn carrier(&self, token: SecretString, http: Http) -> Http {
        let sending = Arc::new((self.clone(), token, http));
        Http::new(tower::service_fn(move |request: Request<Body>| {
            let sending = sending.clone();
            async move {
                let (key, token, http) = &*sending;
                match headers::bearer(request.headers()) {
                    Some(bearer) if bearer == token.expose_secret() => {
                        key.send(token.expose_secret(), http, request).await
                    }
                    _ => http.send(request).await,
                }
            }
        }))
    }

    async fn send(
        &self,
        token: &str,
        http: &Http,
        request: Request<Body>,
    ) -> Result<Response<Body>, CarrierError> {
        let (mut head, body) = request.into_parts();
        let body = body.bytes(usize::MAX).await.map_err(unsent)?;
        let url = Url::parse(&head.uri.to_string()).map_err(unsent)?;
        let mut authorization = HeaderValue::try_from(format!("DPoP {token}")).map_err(unsent)?;
        authorization.set_sensitive(true);
        head.headers.insert(AUTHORIZATION, authorization);
        let mut is_repeat = false;
        loop {
            head.headers
                .insert("dpop", self.proof(&head.method, &url, Some(token)).map_err(unsent)?);
            let response =
                http.send(Request::from_parts(head.clone(), body.clone().into())).await?;
            self.note_nonce(&url, response.headers());
            let wants_nonce = response.status() == StatusCode::UNAUTHORIZED
                && Challenge::of(response.headers())
                    .is_some_and(|challenge| challenge.error.as_deref() == Some(USE_NONCE));
            if !wants_nonce || is_repeat {
                return Ok(response);
            }
            is_repeat = true;
        }
    }

    pub(crate) fn proof(
        &self,
        method: &Method,
        url: &Url,
        token: Option<&str>,
    ) -> Result<HeaderValue, Error> {
        let target = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let mut claims = json!({"jti": random_text::<16>(), "htm": method.as_str(), "htu": target, "iat": unix_time()});
        if let Some(token) = token {
            claims["ath"] = URL_SAFE_NO_PAD.encode(Sha256::digest(token)).into();
        }
        if let Some(nonce) = self.0.nonces.lock().get(&url.origin()) {
            claims["nonce"] = nonce.as_str().into();
        }
        let proof = self.0.key.sign(&self.0.header, &claims)?;
        proof.try_into().map_err(|_| Error::Key("its proof is not fit for a header".into()))
    }

    pub(crate) fn note_nonce(&self, url: &Url, headers: &HeaderMap) {
        if let Some(nonce) = headers.get("dpop-nonce").and_then(|nonce| nonce.to_str().ok()) {
            self.0.nonces.lock().insert(url.origin(), nonce.into());
        }
    }
}

fn unsent(cause: impl Into<meshling_carrier::BoxError>) -> CarrierError {
    CarrierError::new(Outcome::NeverSent, cause)
}

impl Serialize for DpopKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.text.expose_secret().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DpopKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_text(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl fmt::Debug for DpopKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DpopKey").finish_non_exhaustive()
    }
}
