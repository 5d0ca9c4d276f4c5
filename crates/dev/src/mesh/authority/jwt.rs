//! The identity provider's part, with a secret that only this control plane has.

use std::time::{Duration, SystemTime};

use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use meshling_wire::time::{from_unix_seconds, unix_seconds};
use serde::{Deserialize, Serialize};

use super::Authority;
use crate::mesh::Error;

pub(super) const AUDIENCE: &str = "agentmesh-audience";
const LIFETIME: Duration = Duration::from_hours(1);

/// Who a JWT says that someone is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Claims {
    /// The subject, which becomes the `user` fact.
    pub sub: String,
    /// It becomes the `email` fact, unless it is marked as unverified.
    pub email: Option<String>,
    /// Whether the identity provider has checked the address.
    pub email_verified: Option<bool>,
    /// Each becomes a `group` fact.
    pub groups: Vec<String>,
    /// Each becomes an `idp_role` fact.
    pub roles: Vec<String>,
}

impl Claims {
    /// Only a subject.
    pub fn user(subject: impl Into<String>) -> Self {
        Self { sub: subject.into(), ..Self::default() }
    }

    /// As pairs of fact and value, in the order that they are minted.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let email = self
            .email
            .iter()
            .filter(|_| self.email_verified != Some(false))
            .map(|email| ("email", email));
        let groups = self.groups.iter().map(|group| ("group", group));
        let roles = self.roles.iter().map(|role| ("idp_role", role));
        email
            .chain(groups)
            .chain(roles)
            .chain([("user", &self.sub)])
            .map(|(fact, value)| (fact, value.clone()))
            .collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Payload {
    aud: String,
    exp: u64,
    #[serde(flatten)]
    claims: Claims,
}

impl Authority {
    pub(in crate::mesh) fn issue_jwt(&self, claims: &Claims) -> Result<String, Error> {
        let payload = Payload {
            aud: AUDIENCE.into(),
            exp: unix_seconds(self.now() + LIFETIME),
            claims: claims.clone(),
        };
        EncodingKey::from_secret(&self.jwt_secret)
            .and_then(|key| jsonwebtoken::encode(&Header::default(), &payload, &key))
            .map_err(|error| Error::Token(error.to_string()))
    }

    /// The claims and the expiry of a JWT that is in force.
    pub(super) fn verify_jwt(&self, jwt: &str) -> Option<(Claims, SystemTime)> {
        let mut validation = Validation::default();
        validation.set_audience(&[AUDIENCE]);
        // Checked below, by this mesh's own clock.
        validation.validate_exp = false;
        let payload: Payload = jsonwebtoken::decode(
            jwt,
            &DecodingKey::from_secret(&self.jwt_secret).ok()?,
            &validation,
        )
        .ok()?
        .claims;
        let expiry = from_unix_seconds(payload.exp);
        (expiry > self.now() && !payload.claims.sub.is_empty()).then_some((payload.claims, expiry))
    }
}
