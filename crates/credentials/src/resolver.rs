//! From a credential's name to its secret.

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use meshling_carrier::{BoxError, urls};
use meshling_oauth::{Web, covers};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use url::Url;

use crate::{
    Credential, Error, Identity, Source, StoredToken, Variables, Workspace,
    audit::Audit,
    refresh::Refresher,
    store::{Store, TokenRow},
};

const MAX_SECRET_FILE: u64 = 1024 * 1024;

/// The one place where a workspace's references become secrets. It is a cheap clone, and keeps no
/// secret: each is read at the point of use.
///
/// A `caller` is who the work is for. A per-user credential takes that caller's token, and never
/// another's.
#[derive(Clone)]
pub struct Credentials(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) workspace: Workspace,
    pub(crate) variables: Variables,
    pub(crate) store: Arc<Store>,
    pub(crate) providers: HashMap<String, AnyProvider>,
    pub(crate) web: Web,
    pub(crate) is_guarded: bool,
    pub(crate) unguarded: Web,
    pub(crate) audit: Arc<Audit>,
    pub(crate) refresher: Refresher,
}

/// Gets secrets from somewhere that Meshling does not know, such as a vault.
pub trait SecretsProvider: Send + Sync + 'static {
    /// The secret of one credential. An error's message is shown, so it must hold none.
    fn secret(
        &self,
        name: &str,
        credential: &Credential,
    ) -> impl Future<Output = Result<String, BoxError>> + Send;
}

pub(crate) type AnyProvider =
    Box<dyn Fn(String, Credential) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;

/// A resolved secret. `Debug` does not show it.
#[derive(Clone)]
pub struct Secret {
    pub(crate) name: String,
    pub(crate) value: SecretString,
    pub(crate) login: Option<(Arc<TokenRow>, OwnerChoice)>,
}

/// Whose login a credential resolves to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Owner {
    /// The credential's name.
    pub credential: String,
    /// Who logged in.
    pub owner: String,
    /// Why it is theirs.
    pub chosen_by: OwnerChoice,
}

/// Why a login is the one that is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OwnerChoice {
    /// The credential is per-user.
    Caller,
    /// Its `config.owner` says so.
    Config,
    /// It is the only one.
    SoleLogin,
}

impl Credentials {
    /// The workspace that declares them.
    pub fn workspace(&self) -> &Workspace {
        &self.0.workspace
    }

    /// The environment that they are read from.
    pub fn variables(&self) -> &Variables {
        &self.0.variables
    }

    /// HTTP for a URL that a caller or a server has supplied.
    pub fn web(&self) -> &Web {
        &self.0.web
    }

    /// The secret of a credential. An OAuth token that is near its end is refreshed first.
    pub async fn resolve(&self, name: &str, caller: Option<&str>) -> Result<Secret, Error> {
        let credential = self.usable(name)?;
        let (value, source) = match credential.source {
            Source::Oauth => {
                let (row, choice) = self.choose(name, &credential, caller).await?;
                let row = self.fresh(row).await?;
                let value = self.0.store.decrypt(&row.access).await?;
                return Ok(Secret { name: name.into(), value, login: Some((row.into(), choice)) });
            }
            Source::Env => (self.read_variable(credential.setting("env")), "env".into()),
            Source::File => (self.read_file(credential.setting("path")).await, "file".into()),
            other => {
                let source = json!(other).as_str().unwrap_or_default().to_owned();
                let wanted = credential
                    .provider_id
                    .clone()
                    .filter(|_| other == Source::Plugin)
                    .unwrap_or_else(|| source.clone());
                let secret = match self.0.providers.get(&wanted) {
                    Some(provider) => {
                        provider(name.into(), credential).await.map_err(|error| error.to_string())
                    }
                    None => Err(format!("no SecretsProvider is registered for {wanted}")),
                };
                (secret, source)
            }
        };
        Secret::plain(
            name,
            value.map_err(|reason| format!("has the source {source}, but {reason}")),
        )
    }

    /// The login that a credential would use, without refreshing or decrypting it. `None` for a
    /// source that has no logins.
    pub async fn login_of(
        &self,
        name: &str,
        caller: Option<&str>,
    ) -> Result<Option<StoredToken>, Error> {
        let credential = self.usable(name)?;
        if credential.source != Source::Oauth {
            return Ok(None);
        }
        Ok(Some(self.choose(name, &credential, caller).await?.0.shown(self.0.store.now())))
    }

    /// One owner's login, whether or not it is the one that would be used.
    pub async fn stored_login(
        &self,
        name: &str,
        owner: &str,
    ) -> Result<Option<StoredToken>, Error> {
        Ok(self.0.store.token(name, owner).await?.map(|row| row.shown(self.0.store.now())))
    }

    /// Every login in the store, by credential and then by owner. Nothing is decrypted.
    pub async fn logins(&self) -> Result<Vec<StoredToken>, Error> {
        Ok(self.0.store.tokens().await?.iter().map(|row| row.shown(self.0.store.now())).collect())
    }

    /// Fails if the store has rows that its key cannot read.
    pub async fn check_key(&self) -> Result<(), Error> {
        self.0.store.check_key().await
    }

    pub(crate) fn usable(&self, name: &str) -> Result<Credential, Error> {
        let credential = self.workspace().config().credential(name)?.clone();
        if credential.identity == Identity::PerUser && credential.source != Source::Oauth {
            return Err(Error::unresolved(
                name,
                "is per-user, but its source is the same for everyone: use `source: oauth`, or `identity: global`",
            ));
        }
        Ok(credential)
    }

    pub(crate) async fn choose(
        &self,
        name: &str,
        credential: &Credential,
        caller: Option<&str>,
    ) -> Result<(TokenRow, OwnerChoice), Error> {
        let store = &self.0.store;
        let absent = |owner: Option<&str>, others_have| Error::NotConnected {
            name: name.into(),
            owner: owner.map(Into::into),
            others_have,
        };
        let (owner, choice) = match (credential.identity, caller, credential.setting("owner")) {
            (Identity::PerUser, Some(caller), _) => (caller, OwnerChoice::Caller),
            (Identity::PerUser, None, _) => {
                return Err(Error::unresolved(
                    name,
                    "is per-user, and this work has no caller: use a global credential for unattended work",
                ));
            }
            (Identity::Global, _, Some(owner)) => (owner, OwnerChoice::Config),
            (Identity::Global, _, None) => {
                let mut rows = store.some_tokens(name).await?;
                if rows.len() > 1 {
                    return Err(Error::unresolved(
                        name,
                        "is ambiguous, as several people have connected it: name one in config.owner",
                    ));
                }
                return Ok((
                    rows.pop().ok_or_else(|| absent(None, false))?,
                    OwnerChoice::SoleLogin,
                ));
            }
        };
        match store.token(name, owner).await? {
            Some(row) => Ok((row, choice)),
            None => Err(absent(
                Some(owner),
                choice == OwnerChoice::Caller && !store.some_tokens(name).await?.is_empty(),
            )),
        }
    }

    pub(crate) fn read_variable(&self, name: Option<&str>) -> Result<String, String> {
        let name = name.ok_or("config.env names no variable")?;
        self.0.variables.trimmed(name).ok_or_else(|| format!("{name} is not set"))
    }

    pub(crate) async fn read_file(&self, path: Option<&str>) -> Result<String, String> {
        let given = path.ok_or("config.path names no file")?;
        let in_home = given.strip_prefix("~/").zip(self.0.variables.trimmed("HOME"));
        let path =
            in_home.map_or_else(|| given.into(), |(rest, home)| PathBuf::from(home).join(rest));
        let mut text = String::new();
        let read = async {
            tokio::fs::File::open(&path)
                .await?
                .take(MAX_SECRET_FILE + 1)
                .read_to_string(&mut text)
                .await
        };
        match read.await {
            Ok(bytes) if bytes as u64 > MAX_SECRET_FILE => {
                Err(format!("{given} is over the limit of {MAX_SECRET_FILE} bytes"))
            }
            Ok(_) => Ok(text.trim_start_matches('\u{feff}').trim().into()),
            Err(error) => Err(format!("{given} cannot be read: {error}")),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("dir", &self.workspace().dir()).finish_non_exhaustive()
    }
}

impl Secret {
    pub(crate) fn plain(name: &str, value: Result<String, String>) -> Result<Self, Error> {
        let value = value
            .and_then(|value| if value.is_empty() { Err("is empty".into()) } else { Ok(value) });
        Ok(Self {
            name: name.into(),
            value: value.map_err(|reason| Error::unresolved(name, reason))?.into(),
            login: None,
        })
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        self.value.expose_secret()
    }

    /// Whose login it is, if it is an OAuth token.
    pub fn owner(&self) -> Option<Owner> {
        self.login.as_ref().map(|(row, choice)| Owner {
            credential: self.name.clone(),
            owner: row.owner.clone(),
            chosen_by: *choice,
        })
    }

    /// Fails if this is an OAuth token that was issued for another server than `url`.
    pub fn check_destination(&self, url: &Url) -> Result<(), Error> {
        let Some((row, _)) = &self.login else { return Ok(()) };
        let is_same_origin =
            urls::http_url(&row.endpoint).is_some_and(|endpoint| endpoint.origin() == url.origin());
        if covers(&row.endpoint, url)
            || (is_same_origin && row.resource().is_some_and(|resource| covers(resource, url)))
        {
            return Ok(());
        }
        Err(row.consent_required(
            &format!(
                "its token was issued for {}, and goes nowhere else",
                urls::without_secrets(&row.endpoint)
            ),
            &[],
        ))
    }

    /// The error for a server's refusal of this OAuth token. It asks for the scopes that the token
    /// has, and those that the server `wants`.
    pub fn consent_required(&self, cause: &str, wants: &[String]) -> Option<Error> {
        self.login.as_ref().map(|(row, _)| row.consent_required(cause, wants))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).finish_non_exhaustive()
    }
}

impl TokenRow {
    pub(crate) fn consent_required(&self, cause: &str, wants: &[String]) -> Error {
        let more = wants.iter().filter(|scope| !self.scopes.contains(scope));
        let scopes = if wants.is_empty() {
            Vec::new()
        } else {
            self.scopes.iter().chain(more).cloned().collect()
        };
        Error::ConsentRequired {
            name: self.credential.clone(),
            owner: self.owner.clone(),
            cause: cause.into(),
            scopes,
        }
    }
}
