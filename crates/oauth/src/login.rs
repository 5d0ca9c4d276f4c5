//! A login in a browser, with PKCE.

use meshling_carrier::excerpt;
use oauth2::{
    AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, RedirectUrl, Scope, basic::BasicClient,
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Client, Error, Grant, Provider, Tokens, Web, client::exposed, web::secure};

/// A login that waits for its person to come back. It serializes with its secrets.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Login {
    /// Where to send the person.
    pub url: Url,
    /// What their browser will bring back, to find this login by.
    pub state: String,
    /// What it is for.
    pub grant: Grant,
    scopes: Vec<String>,
    redirect_uri: Url,
    #[serde(serialize_with = "exposed")]
    verifier: Option<SecretString>,
    expects_issuer: bool,
}

/// The query that a browser comes back with.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Callback {
    /// Which login it belongs to.
    #[serde(default)]
    pub state: String,
    code: Option<SecretString>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

impl Callback {
    /// Reads a URL's query.
    pub fn from_query(query: &str) -> Self {
        let members = url::form_urlencoded::parse(query.as_bytes()).collect();
        serde_json::from_value(members).unwrap_or_default()
    }
}

impl Provider {
    /// Starts a login that returns to `redirect_uri`.
    pub fn login(&self, client: Client, redirect_uri: &Url) -> Result<Login, Error> {
        if !self.lists("code_challenge_methods_supported", "S256") {
            return Err(Error::Unsafe(format!("{} does not offer PKCE with S256", self.issuer)));
        }
        let redirect_uri = secure("the redirect URI", redirect_uri.as_str())?;
        let endpoint = self
            .endpoint("authorization_endpoint")?
            .ok_or_else(|| Error::NoMetadata(self.issuer.clone()))?;
        let ((challenge, verifier), scopes) =
            (PkceCodeChallenge::new_random_sha256_len(64), self.scopes_to_ask());
        let builder = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(endpoint))
            .set_redirect_uri(RedirectUrl::from_url(redirect_uri.clone()));
        let (mut url, state) = builder
            .authorize_url(|| CsrfToken::new_random_len(24))
            .set_pkce_challenge(challenge)
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .url();
        // OpenID Connect ignores `offline_access` without this.
        let consent =
            scopes.iter().any(|scope| scope == "offline_access").then_some(("prompt", "consent"));
        url.query_pairs_mut()
            .extend_pairs(self.resource.as_deref().map(|resource| ("resource", resource)))
            .extend_pairs(consent);
        Ok(Login {
            url,
            state: state.into_secret(),
            grant: self.grant(client)?,
            scopes,
            redirect_uri,
            verifier: Some(verifier.into_secret().into()),
            expects_issuer: self.metadata["authorization_response_iss_parameter_supported"] == true,
        })
    }
}

impl Login {
    /// Checks who answered, and exchanges the code.
    pub async fn finish(&self, web: &Web, callback: &Callback) -> Result<Tokens, Error> {
        if callback.state != self.state {
            return Err(Error::Unsafe("the answer belongs to another login".into()));
        }
        if callback.iss.as_ref().map_or(self.expects_issuer, |issuer| *issuer != self.grant.issuer)
        {
            return Err(Error::Unsafe(format!(
                "the answer does not say that it is from {}",
                self.grant.issuer
            )));
        }
        if let Some(code) = &callback.error {
            return Err(Error::Refused {
                code: excerpt(code),
                description: excerpt(callback.error_description.as_deref().unwrap_or_default()),
            });
        }
        let (code, verifier) = callback
            .code
            .as_ref()
            .zip(self.verifier.as_ref())
            .ok_or_else(|| Error::BadAnswer("it has no code".into()))?;
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code.expose_secret()),
            ("redirect_uri", self.redirect_uri.as_str()),
            ("code_verifier", verifier.expose_secret()),
        ];
        let mut tokens = self.grant.ask(web, &fields).await?;
        tokens.scopes.get_or_insert_with(|| self.scopes.clone());
        Ok(tokens)
    }
}
