//! Logging in and out.

mod clients;

use std::time::Duration;

use futures::future::BoxFuture;
use meshling_carrier::urls;
use meshling_oauth::{self as oauth, Callback, Provider};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use crate::{Credential, Credentials, Error, Source, StoredToken, store::TokenRow};

const PENDING: Duration = Duration::from_mins(10);

/// A login that is about to start.
#[derive(Debug)]
#[must_use]
pub struct LoginRequest {
    credentials: Credentials,
    name: String,
    owner: String,
    endpoint: Option<String>,
    client_id: Option<String>,
    scopes: Vec<String>,
}

/// A login that waits, for ten minutes and on any replica, for a browser to come back.
#[derive(Debug)]
#[non_exhaustive]
pub struct BrowserLogin {
    /// Where to send the person.
    pub url: Url,
    /// What their browser will bring back.
    pub state: String,
    /// Give this to the browser that started the login, as in a cookie. Finishing takes it, so that
    /// nobody can be lured into finishing another's.
    pub binding: secrecy::SecretString,
}

/// A login that waits for a person to type a code on another device.
#[derive(Debug)]
pub struct DeviceLogin {
    request: LoginRequest,
    endpoint: Url,
    login: oauth::DeviceLogin,
}

/// What became of a token that has been removed from the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Logout {
    /// Whether the provider has revoked it too.
    pub revoked_upstream: bool,
    /// The same in words.
    pub detail: String,
}

#[derive(Serialize, Deserialize)]
struct Pending {
    name: String,
    owner: String,
    endpoint: Url,
    binding: String,
    login: oauth::Login,
}

impl Credentials {
    /// Starts a login to an OAuth credential, whose token will be `owner`'s.
    pub fn login(&self, name: &str, owner: &str) -> LoginRequest {
        LoginRequest {
            credentials: self.clone(),
            name: name.into(),
            owner: owner.into(),
            endpoint: None,
            client_id: None,
            scopes: Vec::new(),
        }
    }

    /// Finishes a [`BrowserLogin`] with what its browser has brought back. It works once.
    pub async fn finish_login(
        &self,
        callback: &Callback,
        binding: &str,
    ) -> Result<StoredToken, Error> {
        let (store, name) = (&self.0.store, format!("login {}", digest(&callback.state)));
        let unknown =
            || Error::Login("this login is unknown, used or expired; start it again".into());
        let note = store.note(&name).await?.ok_or_else(unknown)?;
        let pending: Pending = serde_json::from_str(store.decrypt(&note).await?.expose_secret())
            .map_err(|_| unknown())?;
        if pending.binding != digest(binding) {
            return Err(Error::Login(
                "this login was started in another browser; start it again in this one".into(),
            ));
        }
        if !store.release(&name, &note).await? {
            return Err(unknown());
        }
        let tokens = pending.login.finish(&self.0.web.trusting(&pending.endpoint), callback).await;
        self.conclude(
            [&pending.name, &pending.owner, pending.endpoint.as_str()],
            &pending.login.grant,
            tokens,
        )
        .await
    }

    /// Removes `owner`'s token, and revokes it if its provider can. `None` if there was none.
    pub async fn logout(&self, name: &str, owner: &str) -> Result<Option<Logout>, Error> {
        let store = self.0.store.clone();
        if store.token(name, owner).await?.is_none() {
            return Ok(None);
        }
        // Under the lock, so that it is the newest token that gets revoked.
        let key = (name.to_owned(), owner.to_owned());
        let Some(row) = self
            .exclusively(name, owner, async move { store.take_token(&key.0, &key.1).await })
            .await?
        else {
            return Ok(None);
        };
        let revoke = async {
            let (store, ciphertext) = (&self.0.store, row.refresh.as_ref().unwrap_or(&row.access));
            let Some(grant) = store.grant(&row).await? else { return Ok(false) };
            Ok::<_, Error>(
                grant.revoke(&self.web_for(&row), &store.decrypt(ciphertext).await?).await?,
            )
        };
        let (revoked_upstream, detail) = match revoke.await {
            Ok(true) => (true, "the provider has revoked it".into()),
            Ok(false) => (
                false,
                "the provider offers no revocation, so it lasts there until it expires".into(),
            ),
            Err(error) => (false, format!("it could not be revoked at the provider: {error}")),
        };
        self.audit_own("logout", name, owner, true).await;
        Ok(Some(Logout { revoked_upstream, detail }))
    }

    /// Finds an MCP server's authorization server. Its address must be public, unless the
    /// workspace declares it.
    pub async fn discover(&self, endpoint: &str) -> Result<Provider, Error> {
        let url = endpoint_url(endpoint)?;
        let config = self.workspace().config();
        let of_credentials =
            config.credentials().values().filter_map(|credential| credential.setting("endpoint"));
        let mut declared = of_credentials
            .chain(config.servers().iter().filter_map(|server| server.endpoint.as_deref()));
        let is_declared = declared.any(|declared| urls::http_url(declared).as_ref() == Some(&url));
        Ok(if is_declared { self.0.web.trusting(&url) } else { self.0.web.clone() }
            .discover(&url)
            .await?)
    }

    /// A login's provider may be at a private address only if that was allowed when it was made.
    pub(crate) fn web_for(&self, row: &TokenRow) -> oauth::Web {
        match urls::http_url(&row.endpoint).filter(|_| row.metadata["public_only"] == true) {
            Some(endpoint) => self.0.web.trusting(&endpoint),
            None => self.0.unguarded.clone(),
        }
    }

    async fn conclude(
        &self,
        login: [&str; 3],
        grant: &oauth::Grant,
        tokens: Result<oauth::Tokens, oauth::Error>,
    ) -> Result<StoredToken, Error> {
        if tokens.as_ref().is_err_and(|error| error.is("invalid_client")) {
            self.0.store.forget_registration(&grant.issuer, &grant.client.id).await?;
        }
        let saved =
            async { self.0.store.save_login(login, grant, &tokens?, self.0.is_guarded).await }
                .await;
        self.audit_own("login", login[0], login[1], saved.is_ok()).await;
        saved
    }
}

impl LoginRequest {
    /// Which of the credential's endpoints, where its servers have several.
    pub fn endpoint(self, endpoint: Option<String>) -> Self {
        Self { endpoint, ..self }
    }

    /// A client that has been registered with the provider, instead of the stored one.
    pub fn client_id(self, client_id: Option<String>) -> Self {
        Self { client_id, ..self }
    }

    /// The scopes to ask for, instead of those that the server names.
    pub fn scopes(self, scopes: Vec<String>) -> Self {
        Self { scopes, ..self }
    }

    /// In a browser, which will come back to `redirect_uri`.
    pub async fn in_browser(self, redirect_uri: &Url) -> Result<BrowserLogin, Error> {
        let (endpoint, provider, client) = self.prepare(Some(redirect_uri)).await?;
        let (login, binding) =
            (provider.login(client, redirect_uri)?, hex::encode(rand::random::<[u8; 32]>()));
        let (url, state, store) =
            (login.url.clone(), login.state.clone(), &self.credentials.0.store);
        let pending = Pending {
            name: self.name,
            owner: self.owner,
            endpoint,
            binding: digest(&binding),
            login,
        };
        let note = store
            .encryptor()
            .await?
            .encrypt(&serde_json::to_string(&pending).map_err(Error::store)?);
        store.tidy_notes().await?;
        store.claim(&format!("login {}", digest(&state)), &note, PENDING).await?;
        Ok(BrowserLogin { url, state, binding: binding.into() })
    }

    /// On another device, for a host with no browser.
    pub async fn on_device(self) -> Result<DeviceLogin, Error> {
        let (endpoint, provider, client) = self.prepare(None).await?;
        let id = client.id.clone();
        match provider.device_login(client).await {
            Ok(login) => Ok(DeviceLogin { request: self, endpoint, login }),
            Err(error) => {
                if error.is("invalid_client") {
                    self.credentials.0.store.forget_registration(provider.issuer(), &id).await?;
                }
                Err(error.into())
            }
        }
    }

    /// Boxed, so that it is compiled once and not in every crate that awaits it.
    fn prepare<'a>(
        &'a self,
        redirect_uri: Option<&'a Url>,
    ) -> BoxFuture<'a, Result<(Url, Provider, oauth::Client), Error>> {
        Box::pin(async move {
            let credential = self.credentials.usable(&self.name)?;
            let endpoint = self.declared_endpoint(&credential)?;
            self.credentials.check_key().await?;
            let mut provider = self.credentials.discover(endpoint.as_str()).await?;
            if redirect_uri.is_none() {
                provider.check_device_grant()?;
            }
            match credential.config.get("resource") {
                Some(Value::String(resource)) => {
                    provider = provider.with_resource(Some(resource.clone()))
                }
                Some(Value::Bool(false)) => provider = provider.with_resource(None),
                _ => {}
            }
            let (client, its_scopes) =
                self.choose_client(&credential, &provider, redirect_uri).await?;
            if let Some(scopes) =
                [self.scopes.clone(), its_scopes].into_iter().find(|scopes| !scopes.is_empty())
            {
                provider = provider.with_scopes(scopes);
            }
            Ok((endpoint, provider, client))
        })
    }

    fn declared_endpoint(&self, credential: &Credential) -> Result<Url, Error> {
        let (name, config) = (&self.name, self.credentials.workspace().config());
        if credential.source != Source::Oauth {
            return Err(Error::Login(format!(
                "the credential {name:?} takes no login, as its source is not oauth"
            )));
        }
        let servers =
            config.servers().iter().filter(|server| config.needs_of(server).contains(&&**name));
        let declared = credential
            .setting("endpoint")
            .into_iter()
            .chain(servers.filter_map(|server| server.endpoint.as_deref()));
        let asked = self.endpoint.as_deref().map(endpoint_url).transpose()?;
        let found = declared
            .filter_map(urls::http_url)
            .find(|url| asked.as_ref().is_none_or(|asked| asked == url));
        found.ok_or_else(|| Error::Login(format!("the credential {name:?} does not have this endpoint: set its config.endpoint to the server's URL")))
    }
}

impl DeviceLogin {
    /// Where the person should go.
    pub fn url(&self) -> &str {
        &self.login.url
    }

    /// What they should type there.
    pub fn user_code(&self) -> &str {
        &self.login.user_code
    }

    /// Waits for them, and saves the token.
    pub async fn finish(self) -> Result<StoredToken, Error> {
        let LoginRequest { credentials, name, owner, .. } = &self.request;
        credentials
            .conclude(
                [name, owner, self.endpoint.as_str()],
                &self.login.grant,
                self.login.finish().await,
            )
            .await
    }
}

fn endpoint_url(text: &str) -> Result<Url, Error> {
    urls::http_url(text).ok_or_else(|| {
        Error::Login(format!("{:?} is not an http or https URL", urls::without_secrets(text)))
    })
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
