//! From an MCP server's URL to its authorization server.

use http::{Request, StatusCode, header};
use meshling_carrier::{excerpt, urls};
use serde_json::{Value, json};
use url::Url;

use crate::{
    Challenge, Error, Web,
    web::{TIMEOUT, secure},
};

/// An MCP server's authorization server, as both describe it.
#[derive(Clone, Debug)]
pub struct Provider {
    pub(crate) web: Web,
    pub(crate) issuer: String,
    pub(crate) metadata: Value,
    pub(crate) resource: Option<String>,
    pub(crate) scopes: Vec<String>,
}

impl Web {
    /// Finds where to log in to the MCP server at `endpoint`.
    pub async fn discover(&self, endpoint: &Url) -> Result<Provider, Error> {
        let challenge = self.challenge(endpoint).await?.unwrap_or_default();
        let named = challenge.resource_metadata.and_then(|url| endpoint.join(&url).ok());
        let known = [endpoint.path(), ""]
            .map(|path| well_known(endpoint, "oauth-protected-resource", path));
        let described = self.first(named.into_iter().chain(known), "authorization_servers").await?;

        let mut canonical = endpoint.clone();
        canonical.set_fragment(None);
        let resource = described
            .as_ref()
            .and_then(|described| described["resource"].as_str())
            .unwrap_or(canonical.as_str());
        if !covers(resource, endpoint) {
            return Err(Error::Unsafe(format!(
                "the server's metadata is for another resource, {:?}",
                excerpt(resource)
            )));
        }
        // A server of revision 2025-03-26 is its own authorization server.
        let origin = endpoint.origin().ascii_serialization();
        let listed =
            described.as_ref().and_then(|described| described["authorization_servers"][0].as_str());
        let metadata = self.issuer_metadata(listed.unwrap_or(&origin)).await?;
        let issuer = metadata["issuer"].as_str().unwrap_or_default().to_owned();
        if listed.map_or(issuer.trim_end_matches('/') != origin, |listed| issuer != listed) {
            return Err(Error::Unsafe(format!(
                "the metadata of {:?} names another issuer",
                excerpt(listed.unwrap_or(&origin))
            )));
        }
        let supported = || {
            described.iter().flat_map(|described| strings(&described["scopes_supported"])).collect()
        };
        let scopes = if challenge.scopes.is_empty() { supported() } else { challenge.scopes };
        Ok(Provider {
            web: self.clone(),
            issuer,
            metadata,
            resource: Some(resource.into()),
            scopes,
        })
    }

    async fn issuer_metadata(&self, issuer: &str) -> Result<Value, Error> {
        let url = secure("the issuer", issuer)?;
        let mut appended = url.clone();
        appended.set_path(&format!(
            "{}/.well-known/openid-configuration",
            url.path().trim_end_matches('/')
        ));
        let inserted = ["oauth-authorization-server", "openid-configuration"]
            .map(|name| well_known(&url, name, url.path()));
        let metadata = self.first(inserted.into_iter().chain([appended]), "token_endpoint").await?;
        metadata.ok_or_else(|| Error::NoMetadata(excerpt(issuer)))
    }

    /// Asks as a client would, since some servers let `initialize` through. Older ones challenge
    /// only a GET.
    async fn challenge(&self, endpoint: &Url) -> Result<Option<Challenge>, Error> {
        let version = "2026-07-28";
        let meta = json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}});
        let list =
            json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": {"_meta": meta}});
        let post =
            Request::post(endpoint.as_str()).header(header::CONTENT_TYPE, "application/json");
        let post = post.header("mcp-protocol-version", version).header("mcp-method", "tools/list");
        for (request, body) in
            [(post, list.to_string()), (Request::get(endpoint.as_str()), String::new())]
        {
            let request = request
                .header(header::ACCEPT, "application/json, text/event-stream")
                .body(body.into());
            let request = request.map_err(|error| Error::BadAnswer(error.to_string()))?;
            let response = self.to(endpoint).send_within(TIMEOUT, request).await?;
            if !matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
            {
                return Ok(Challenge::of(response.headers()));
            }
        }
        Ok(None)
    }

    /// The first of these documents that has `member`.
    async fn first(
        &self,
        urls: impl Iterator<Item = Url>,
        member: &str,
    ) -> Result<Option<Value>, Error> {
        let mut urls: Vec<_> = urls.collect();
        urls.dedup();
        for url in urls {
            if let Some(document) =
                self.document(url).await?.filter(|document| !document[member].is_null())
            {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }
}

impl Provider {
    /// Its identifier.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// Its whole metadata.
    pub fn metadata(&self) -> &Value {
        &self.metadata
    }

    /// Whether it registers clients on request.
    pub fn registers_clients(&self) -> bool {
        self.metadata["registration_endpoint"].is_string()
    }

    /// Whether it takes the URL of a client's metadata as that client's ID.
    pub fn takes_client_urls(&self) -> bool {
        self.metadata["client_id_metadata_document_supported"] == true
    }

    /// Asks for these scopes, instead of those that the MCP server names.
    #[must_use]
    pub fn with_scopes(self, scopes: Vec<String>) -> Self {
        Self { scopes, ..self }
    }

    /// Sends this `resource`, or none, for a provider that refuses the one that the server names.
    #[must_use]
    pub fn with_resource(self, resource: Option<String>) -> Self {
        Self { resource, ..self }
    }

    pub(crate) fn endpoint(&self, name: &str) -> Result<Option<Url>, Error> {
        self.metadata[name]
            .as_str()
            .filter(|url| !url.is_empty())
            .map(|url| secure(name, url))
            .transpose()
    }

    pub(crate) fn lists(&self, member: &str, value: &str) -> bool {
        strings(&self.metadata[member]).any(|listed| listed == value)
    }

    /// With `offline_access` where that is how to get a refresh token.
    pub(crate) fn scopes_to_ask(&self) -> Vec<String> {
        const OFFLINE: &str = "offline_access";
        // Asked for alone, it would take the place of the provider's default scopes.
        let adds = self.lists("scopes_supported", OFFLINE)
            && !self.scopes.is_empty()
            && !self.scopes.iter().any(|scope| scope == OFFLINE);
        self.scopes.iter().cloned().chain(adds.then(|| OFFLINE.into())).collect()
    }
}

/// Whether a token for `resource` is one for `url`: they have one origin, and its path is under
/// the resource's.
pub fn covers(resource: &str, url: &Url) -> bool {
    urls::http_url(resource).is_some_and(|resource| {
        let rest = url.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == url.origin()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

fn well_known(url: &Url, name: &str, path: &str) -> Url {
    let mut known = url.clone();
    known.set_path(&format!("/.well-known/{name}{}", path.trim_end_matches('/')));
    known.set_query(None);
    known
}

fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(|item| item.as_str().map(Into::into))
}
