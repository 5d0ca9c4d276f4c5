//! A server's settings with their secrets filled in, and what a session remembers of them.

use std::{collections::BTreeMap, fmt, sync::Arc};

use meshling_credentials::{Credentials, Owner, Secret, Server, Transport};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Error;

type Fingerprint = [u8; 32];

/// A server's settings, with every reference resolved.
pub(super) struct Resolved {
    pub(super) server: Server,
    /// Its headers, or its environment.
    pub(super) values: BTreeMap<String, String>,
    pub(super) secrets: Vec<Secret>,
}

impl Resolved {
    pub(super) async fn new(
        credentials: &Credentials,
        server: &Server,
        caller: Option<&str>,
    ) -> Result<Self, Error> {
        let mut resolved =
            Self { server: server.clone(), values: BTreeMap::new(), secrets: Vec::new() };
        let is_child = server.transport == Transport::Stdio;
        let bearer = server.credentials_ref.as_ref().filter(|_| !is_child);
        for (name, template) in if is_child { &server.env } else { &server.headers } {
            if bearer.is_none() || !name.eq_ignore_ascii_case("authorization") {
                let filled = credentials.fill(template, caller).await?;
                resolved.values.insert(name.clone(), filled.text);
                resolved.secrets.extend(filled.secrets);
            }
        }
        if let Some(name) = bearer {
            let secret = credentials.resolve(name, caller).await?;
            resolved.values.insert("authorization".into(), format!("Bearer {}", secret.expose()));
            resolved.secrets.push(secret);
        }
        Ok(resolved)
    }

    /// Whose logins it uses.
    pub(super) fn owners(&self) -> Vec<Owner> {
        self.secrets.iter().filter_map(Secret::owner).collect()
    }

    /// A hash of the settings that a session depends on.
    pub(super) fn fingerprint(&self) -> Fingerprint {
        let Server { transport, endpoint, command, cwd, sandboxed, sandbox_image, .. } =
            &self.server;
        Sha256::digest(
            json!([transport, endpoint, command, cwd, sandboxed, sandbox_image, self.values])
                .to_string(),
        )
        .into()
    }

    /// Whatever must not be repeated from a server's complaints. A literal may be a secret too.
    pub(super) fn confidential(&self) -> Vec<String> {
        let values = self.values.values().filter(|value| value.len() >= 8).cloned();
        values.chain(self.secrets.iter().map(|secret| secret.expose().into())).collect()
    }
}

/// The settings that a session is using. The pool and the session's link share it.
#[derive(Clone)]
pub(crate) struct Tag(Arc<Mutex<InUse>>);

struct InUse {
    /// `None` once the session must be replaced.
    fingerprint: Option<Fingerprint>,
    confidential: Vec<String>,
}

impl Tag {
    pub(super) fn new(resolved: &Resolved) -> Self {
        let fingerprint = Some(resolved.fingerprint());
        Self(Arc::new(Mutex::new(InUse { fingerprint, confidential: resolved.confidential() })))
    }

    /// Whether the session may serve a call that has resolved to these settings.
    pub(super) fn matches(&self, fingerprint: Fingerprint) -> bool {
        self.0.lock().fingerprint == Some(fingerprint)
    }

    /// Every secret that the session has sent.
    pub(super) fn confidential(&self) -> Vec<String> {
        self.0.lock().confidential.clone()
    }

    /// The session goes on with renewed secrets.
    pub(super) fn renew(&self, resolved: &Resolved) {
        let mut in_use = self.0.lock();
        in_use.fingerprint = in_use.fingerprint.map(|_| resolved.fingerprint());
        for secret in resolved.confidential() {
            if !in_use.confidential.contains(&secret) {
                in_use.confidential.push(secret);
            }
        }
    }

    /// The next call gets a new session.
    pub(super) fn retire(&self) {
        self.0.lock().fingerprint = None;
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tag").finish_non_exhaustive()
    }
}
