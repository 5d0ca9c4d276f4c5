//! What one identity asks of the control plane. Nothing here is saved.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::Method;
use meshling_authz::{Denial, Policy, Token};
use meshling_identity::{Challenge, Domain, Identity, PublicKey};
use meshling_runtime::{spawn_blocking, time::sleep};
use meshling_wire::{
    fields,
    names::NODE_ROLE,
    pb::{self, EnrollmentStatus},
    time::{self, Timestamp},
};
use prost::Message;
use secrecy::ExposeSecret;

use crate::{
    Clock, Credential, Delegation, Enrollment, Error,
    control_plane::{Contents, ControlPlane, decode, quoted},
    login::Login,
    proof::{Proof, Source},
    trust::{self, TrustError},
};

#[derive(Debug)]
pub(crate) struct Enroller {
    identity: Identity,
    plane: ControlPlane,
    settings: Enrollment,
}

impl Enroller {
    pub(crate) fn new(identity: Identity, plane: ControlPlane, settings: Enrollment) -> Self {
        Self { identity, plane, settings }
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn url(&self) -> &str {
        self.plane.url()
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.settings.clock
    }

    pub(crate) fn has_proof(&self) -> bool {
        self.settings.proof.is_some()
    }

    /// Whether it was given a login whose JWT has not been used up.
    pub(crate) fn has_new_login(&self) -> bool {
        matches!(&self.settings.proof, Some(Proof::Login(login)) if login.is_new())
    }

    /// One that enrolls in place of `held`, with its own proof or with a `renewed` login. A login keeps the
    /// role and the labels, unless others are asked for.
    pub(crate) fn replacing(&self, held: &Credential, renewed: Option<Login>) -> Self {
        let mut settings = self.settings.clone();
        settings.proof = match (renewed, settings.proof) {
            (Some(login), _) => Some(Proof::Login(login)),
            (None, Some(Proof::Login(login))) if !login.is_new() => None,
            (None, proof) => proof,
        };
        if matches!(settings.proof, Some(Proof::Login(_)))
            && let Ok(held) =
                held.token.verify(self.identity.peer_id(), &held.trusted_keys, UNIX_EPOCH)
        {
            if settings.labels.is_empty() {
                settings.labels = held.labels().clone();
            }
            if settings.role == NODE_ROLE {
                settings.role = held
                    .roles()
                    .iter()
                    .find(|role| role.starts_with("mesh:role:"))
                    .cloned()
                    .unwrap_or(settings.role);
            }
        }
        Self::new(self.identity.clone(), self.plane.clone(), settings)
    }

    /// `held` is the credential that is being replaced, if there is one.
    ///
    /// Boxed, or every crate that awaits it would compile it again.
    pub(crate) fn enroll<'a>(
        &'a self,
        held: Option<&'a Credential>,
        without_proof: Error,
    ) -> BoxFuture<'a, Result<Credential, Error>> {
        Box::pin(async move {
            let proof = self.settings.proof.as_ref().ok_or(without_proof)?;
            // Before the token leaves, since this may show that someone else is answering.
            let known_keys = match held {
                Some(held) => self.keys_still_served(held).await?,
                None => Vec::new(),
            };
            let (endpoint, answer) = match proof {
                Proof::BootstrapToken(source) => {
                    ("/enroll", self.bootstrap(source.read().await?.expose_secret(), held).await?)
                }
                Proof::Jwt(source) => {
                    ("/register", self.register(source.read().await?.expose_secret()).await?)
                }
                Proof::Login(login) => {
                    ("/register", self.register(login.jwt.expose_secret()).await?)
                }
            };
            let mut carried = held.map(|held| held.carried.clone()).unwrap_or_default();
            if let Proof::Login(login) = proof {
                carried.oidc_session = Some(login.session.clone());
                login.mark_used();
            }
            let key = PublicKey::from_raw(&answer.control_plane_public_key)
                .map_err(|e| Error::bad_answer(endpoint, e))?;
            let keys = self.keys_after_enrolling(key, known_keys).await?;
            let token = Token::from(answer.biscuit_token);
            self.check_issued(&token, &keys, [&self.settings.role])
                .map_err(Error::BadCredential)?;
            Ok(Credential {
                control_plane_url: self.url().into(),
                token,
                expires_at: expiry(endpoint, answer.expire_time)?,
                issued_under: keys.clone(),
                trusted_keys: keys,
                router_addresses: answer.router_addresses,
                carried,
            })
        })
    }

    /// The control plane's keys if one that `held` trusts vouches for them, and otherwise none.
    async fn keys_still_served(&self, held: &Credential) -> Result<Vec<PublicKey>, Error> {
        match self.keys(&held.trusted_keys).await {
            Err(Error::CredentialRetired(why)) if self.settings.pins_keys => {
                Err(Error::KeysReplaced(why))
            }
            Err(Error::CredentialRetired(why)) => {
                tracing::warn!("{why}; enrolling again will trust whichever keys it gives");
                Ok(Vec::new())
            }
            keys => keys,
        }
    }

    /// An approval can be older than the current key, so a token is verified under all that are served.
    /// `given` is believed only by a member that has no `known` key left.
    async fn keys_after_enrolling(
        &self,
        given: PublicKey,
        known: Vec<PublicKey>,
    ) -> Result<Vec<PublicKey>, Error> {
        let trusted = if known.is_empty() { vec![given] } else { known };
        match self.keys(&trusted).await {
            Err(retired @ Error::CredentialRetired(_)) => Err(retired),
            Err(error) => {
                tracing::warn!(%error, "could not fetch the control plane's other keys");
                Ok(trusted)
            }
            keys => keys,
        }
    }

    /// Exchanges `old`, which the control plane then no longer honours.
    ///
    /// Boxed, or every crate that awaits it would compile it again.
    pub(crate) fn refresh<'a>(
        &'a self,
        old: &'a Credential,
    ) -> BoxFuture<'a, Result<Credential, Error>> {
        Box::pin(async move {
            const ENDPOINT: &str = "/refresh";
            let jwt = match &self.settings.proof {
                Some(Proof::Jwt(source @ (Source::File(_) | Source::Callback(_)))) => source
                    .read()
                    .await
                    .inspect_err(|error| tracing::warn!(%error, "refreshing without a JWT"))
                    .ok(),
                _ => None,
            };
            let answer: pb::TokenRefreshResponse = self
                .plane
                .call(Method::POST, ENDPOINT, &|now| {
                    let challenge = Challenge::sign(&self.identity, Domain::Refresh, now);
                    let body = pb::TokenRefreshRequest {
                        challenge_signature: challenge.signature,
                        challenge_unix_ms: challenge.unix_ms,
                        peer_id: self.identity.peer_id().to_string(),
                        jwt: jwt.as_ref().map(|jwt| jwt.expose_secret().into()).unwrap_or_default(),
                    };
                    Contents { bearer: Some(&old.token), ..Contents::message(&body) }
                })
                .await?;
            if !answer.error_message.is_empty() {
                return Err(Error::Refused {
                    endpoint: ENDPOINT,
                    status: 200,
                    message: quoted(&answer.error_message),
                });
            }

            let expires_at = expiry(ENDPOINT, answer.expire_time)?;
            let mut new =
                Credential { token: answer.biscuit_token.into(), expires_at, ..old.clone() };
            let held = old.token.verify(self.identity.peer_id(), &old.trusted_keys, UNIX_EPOCH);
            // Roles from bindings come and go with the policy. The mesh's own role must stay.
            let roles = || {
                held.iter()
                    .flat_map(|held| held.roles())
                    .filter(|role| role.starts_with("mesh:role:"))
            };
            let mut checked = self.check_issued(&new.token, &new.trusted_keys, roles());
            if checked == Err(Denial::Untrusted) {
                checked = match self.keys(&new.trusted_keys).await {
                    Ok(keys) => {
                        new.trust(keys);
                        self.check_issued(&new.token, &new.trusted_keys, roles())
                    }
                    Err(retired @ Error::CredentialRetired(_)) => return Err(retired),
                    // The old token is spent, so dropping this one would lock the member out.
                    Err(error) => {
                        tracing::warn!(%error, "keeping a new credential whose key could not be fetched yet");
                        Ok(())
                    }
                };
            }
            checked.map_err(Error::BadCredential)?;
            new.issued_under = new.trusted_keys.clone();
            Ok(new)
        })
    }

    pub(crate) async fn keys(&self, trusted: &[PublicKey]) -> Result<Vec<PublicKey>, Error> {
        let answer = self.plane.call(Method::GET, "/keys", &|_| Contents::default()).await?;
        trust::verify_keys(&answer, trusted, self.clock().now()).map_err(|error| match error {
            TrustError::Untrusted => Error::CredentialRetired(
                "the control plane no longer has any key that this member trusts".into(),
            ),
            other => Error::bad_answer("/keys", other),
        })
    }

    pub(crate) async fn info(&self) -> Result<pb::ControlPlaneInfoResponse, Error> {
        self.plane.call(Method::GET, "/info", &|_| Contents::default()).await
    }

    pub(crate) async fn policy(&self, token: &Token) -> Result<Policy, Error> {
        const ENDPOINT: &str = "/policies";
        let body = self.read_as_member(ENDPOINT, Domain::Policies, token).await?;
        let answer: pb::PolicyConfigGetResponse = decode(ENDPOINT, &body)?;
        // An unknown field may be a restriction, and applying the rest would allow too much.
        if !fields::all(&body, |field| field.number == 1) {
            return Err(Error::bad_answer(
                ENDPOINT,
                "it has a field that this version does not know",
            ));
        }
        let parse = || {
            Policy::parse(answer.datalog_rules).map_err(|error| Error::bad_answer(ENDPOINT, error))
        };
        spawn_blocking(parse).await.unwrap_or(Err(Error::Interrupted))
    }

    pub(crate) async fn revocations(
        &self,
        token: &Token,
    ) -> Result<pb::RevocationsResponse, Error> {
        const ENDPOINT: &str = "/revocations";
        match self.read_as_member(ENDPOINT, Domain::Revocations, token).await {
            Ok(body) => decode(ENDPOINT, &body),
            // Older control planes have no such list.
            Err(Error::Refused { status: 404, .. }) => Ok(Default::default()),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn report(
        &self,
        token: &Token,
        catalog: &pb::NodeCatalogReport,
    ) -> Result<(), Error> {
        let contents = |now| Contents {
            body: Some(catalog.encode_to_vec()),
            ..self.as_member(Domain::Catalog, token, now)
        };
        self.plane.call_raw(Method::POST, "/nodes/catalog", &contents).await.map(drop)
    }

    pub(crate) async fn exchange(&self, token: &Token, jwt: &str) -> Result<Delegation, Error> {
        const ENDPOINT: &str = "/token/exchange";
        let contents = |now| {
            let challenge = Challenge::sign(&self.identity, Domain::TokenExchange, now);
            let body = pb::TokenExchangeRequest {
                subject_token: jwt.into(),
                challenge_unix_ms: challenge.unix_ms,
                challenge_signature: challenge.signature,
                ..Default::default()
            };
            Contents { bearer: Some(token), ..Contents::message(&body) }
        };
        let answer: pb::TokenExchangeResponse =
            self.plane.call(Method::POST, ENDPOINT, &contents).await?;
        Ok(Delegation {
            token: answer.biscuit_token.into(),
            expires_at: expiry(ENDPOINT, answer.expire_time)?,
            subject: answer.subject,
            roles: answer.roles,
        })
    }

    fn as_member<'a>(&self, domain: Domain, token: &'a Token, now: SystemTime) -> Contents<'a> {
        let challenge = Challenge::sign(&self.identity, domain, now);
        Contents { bearer: Some(token), challenge: Some(challenge), ..Contents::default() }
    }

    async fn read_as_member(
        &self,
        endpoint: &'static str,
        domain: Domain,
        token: &Token,
    ) -> Result<Bytes, Error> {
        self.plane.call_raw(Method::GET, endpoint, &|now| self.as_member(domain, token, now)).await
    }

    async fn bootstrap(
        &self,
        token: &str,
        held: Option<&Credential>,
    ) -> Result<pb::EnrollResponse, Error> {
        let mut answer: pb::BootstrapEnrollResponse = self
            .plane
            .call(Method::POST, "/enroll", &|now| {
                let common = self.application(Domain::Enroll, now);
                let body = pb::BootstrapEnrollRequest {
                    bootstrap_token: token.into(),
                    peer_id: common.peer_id,
                    public_key: common.public_key,
                    requested_role: common.requested_role,
                    labels: common.labels,
                    challenge_unix_ms: common.challenge_unix_ms,
                    challenge_signature: common.challenge_signature,
                };
                Contents::message(&body)
            })
            .await?;
        // An approval given while this member was not running has used the token up.
        if answer.status() == EnrollmentStatus::Rejected
            && let Ok(earlier) = self.approval().await
            && self.is_news(&earlier, held)
        {
            answer = earlier;
        }
        while answer.status() == EnrollmentStatus::Pending {
            (self.settings.on_pending)(self.identity.peer_id());
            let asked =
                Duration::from_secs(answer.poll_interval_seconds.max(1).unsigned_abs().into());
            sleep(self.settings.poll_interval.unwrap_or(asked)).await;
            match self.approval().await {
                Err(
                    error
                    @ (Error::Unreachable { .. } | Error::Refused { status: 429 | 500.., .. }),
                ) => {
                    tracing::warn!(%error, "could not ask about the approval, and will ask again");
                }
                latest => answer = latest?,
            }
        }
        match answer.status() {
            EnrollmentStatus::Approved => Ok(pb::EnrollResponse {
                biscuit_token: answer.biscuit_token,
                error_message: String::new(),
                control_plane_public_key: answer.control_plane_public_key,
                router_addresses: answer.router_addresses,
                expire_time: answer.expire_time,
            }),
            EnrollmentStatus::Rejected => Err(Error::Rejected(quoted(&answer.error_message))),
            _ => Err(Error::bad_answer(
                "/enroll",
                "it has no status; is this a control plane's URL?",
            )),
        }
    }

    /// Whether `approval` holds a token that is in force, and not one that `held` has superseded.
    fn is_news(&self, approval: &pb::BootstrapEnrollResponse, held: Option<&Credential>) -> bool {
        let token = Token::from(approval.biscuit_token.clone());
        let key = PublicKey::from_raw(&approval.control_plane_public_key);
        let verified = key
            .ok()
            .and_then(|key| token.verify(self.identity.peer_id(), &[key], self.clock().now()).ok());
        approval.status() == EnrollmentStatus::Approved
            && verified
                .is_some_and(|new| held.is_none_or(|held| new.expires_at() > held.expires_at))
    }

    async fn approval(&self) -> Result<pb::BootstrapEnrollResponse, Error> {
        self.plane
            .call(Method::GET, "/enroll/status", &|now| Contents {
                query: Some(("peer_id", self.identity.peer_id().to_string())),
                challenge: Some(Challenge::sign(&self.identity, Domain::EnrollStatus, now)),
                ..Contents::default()
            })
            .await
    }

    async fn register(&self, jwt: &str) -> Result<pb::EnrollResponse, Error> {
        let answer: pb::EnrollResponse = self
            .plane
            .call(Method::POST, "/register", &|now| {
                Contents::message(&pb::EnrollRequest {
                    jwt: jwt.into(),
                    ..self.application(Domain::Register, now)
                })
            })
            .await?;
        if answer.error_message.is_empty() {
            Ok(answer)
        } else {
            Err(Error::Rejected(quoted(&answer.error_message)))
        }
    }

    /// The part of an enrollment request that is the same whatever the proof.
    fn application(&self, domain: Domain, now: SystemTime) -> pb::EnrollRequest {
        let challenge = Challenge::sign(&self.identity, domain, now);
        pb::EnrollRequest {
            jwt: String::new(),
            peer_id: self.identity.peer_id().to_string(),
            public_key: self.identity.public_key().to_libp2p(),
            requested_role: self.settings.role.clone(),
            labels: self
                .settings
                .labels
                .iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            challenge_unix_ms: challenge.unix_ms,
            challenge_signature: challenge.signature,
        }
    }

    /// The expiry is left out, because this machine's clock may be the one that is wrong.
    fn check_issued<'a>(
        &self,
        token: &Token,
        keys: &[PublicKey],
        roles: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), Denial> {
        let verified = token.verify(self.identity.peer_id(), keys, UNIX_EPOCH)?;
        roles.into_iter().try_for_each(|role| verified.require_role(role))
    }
}

/// In whole seconds, as the token itself has it.
fn expiry(endpoint: &'static str, timestamp: Option<Timestamp>) -> Result<SystemTime, Error> {
    let instant =
        timestamp.and_then(|timestamp| time::instant(Timestamp { nanos: 0, ..timestamp }));
    instant.ok_or_else(|| Error::bad_answer(endpoint, "it has no expiry"))
}
