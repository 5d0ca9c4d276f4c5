//! HTTP through reqwest.

mod compression;
mod names;

use std::{
    error::Error,
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{Request, Response, header};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::sync::OnceCell;
use url::Url;

use super::{Policy, Settings};
use crate::{Body, CarrierError, Outcome, PrivateAddress, urls::is_loopback, with_causes};

/// Firewalls refuse a request that has none.
const USER_AGENT: &str = concat!("meshling/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Client {
    pub(super) settings: Settings,
    /// Indexed by whether it speaks TLS, then by whether it takes a proxy.
    built: [[OnceCell<reqwest::Client>; 2]; 2],
}

impl Client {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(super) async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Body>, CarrierError> {
        let request =
            reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(failure)?;
        let url = request.url();
        let mut is_proxied = self.settings.policy.takes_proxy(url);
        if self.settings.policy == Policy::PublicOnly {
            PrivateAddress::check(url).map_err(PrivateAddress::carried)?;
            is_proxied &= has_proxy(url);
            if let Some(name) = url.domain().filter(|_| is_proxied) {
                names::check_for_proxy(name).await.map_err(PrivateAddress::carried)?;
            }
        }
        let client = self.client(url.scheme() == "https", is_proxied).await?;
        let decodes_itself = request.headers().contains_key(header::ACCEPT_ENCODING);
        let response =
            Response::from(client.execute(request).await.map_err(failure)?).map(Body::new);
        Ok(if decodes_itself { response } else { compression::decoded(response) })
    }

    async fn client(
        &self,
        is_tls: bool,
        is_proxied: bool,
    ) -> Result<&reqwest::Client, CarrierError> {
        let build = async || {
            let mut builder = reqwest::Client::builder()
                .connect_timeout(self.settings.connect_timeout.unwrap_or(CONNECT_TIMEOUT))
                .user_agent(USER_AGENT)
                .tcp_nodelay(true)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never());
            if !is_tls {
                // The system's certificates are slow to read, and may be absent.
                builder = builder.tls_certs_only([]);
            } else if let Some(pem) = &self.settings.roots {
                let roots = reqwest::Certificate::from_pem_bundle(pem);
                builder = builder.tls_certs_only(roots.map_err(|error| failure(error).lasting())?);
            }
            if !is_proxied {
                builder = builder.no_proxy();
            }
            // A proxy's own address may well be private.
            if self.settings.policy == Policy::PublicOnly && !is_proxied {
                builder = builder.dns_resolver(names::PublicNames);
            }
            let built = tokio::task::spawn_blocking(|| builder.build()).await;
            let built = built.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?;
            // The cause is in this machine's set-up, such as having no certificates.
            built.map_err(|error| failure(error).lasting())
        };
        self.built[usize::from(is_tls)][usize::from(is_proxied)].get_or_try_init(build).await
    }
}

/// By the rules that reqwest follows, `NO_PROXY` among them.
fn has_proxy(url: &Url) -> bool {
    static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_system);
    url.as_str().parse().is_ok_and(|uri| PROXIES.intercept(&uri).is_some())
}

impl Policy {
    fn takes_proxy(self, url: &Url) -> bool {
        match self {
            Self::ProxyHttps | Self::PublicOnly => url.scheme() == "https",
            Self::ProxyAll => !is_loopback(url),
        }
    }
}

fn failure(error: reqwest::Error) -> CarrierError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(refusal) = causes.find_map(|cause| cause.downcast_ref::<PrivateAddress>()) {
        return refusal.clone().carried();
    }
    let outcome = if error.is_connect() || error.is_builder() {
        Outcome::NeverSent
    } else {
        Outcome::MayHaveRun
    };
    // The URL's query may be a secret, so only its origin is shown.
    let origin = error
        .url()
        .map(|url| format!(" to {}", url.origin().ascii_serialization()))
        .unwrap_or_default();
    let causes = with_causes(&error.without_url());
    let advice = if causes.contains("UnknownIssuer") {
        "; for a private CA, add it to the system's roots, or on Linux name it in SSL_CERT_FILE"
    } else {
        ""
    };
    CarrierError::new(outcome, format!("the request{origin} failed: {causes}{advice}"))
}

#[cfg(test)]
mod tests {
    use super::Policy;

    #[test]
    fn a_proxy_sees_plain_http_only_by_consent() {
        let urls = ["https://a.test", "http://a.test", "https://localhost", "http://127.0.0.1"];
        let proxied = |policy: Policy| urls.map(|url| policy.takes_proxy(&url.parse().unwrap()));
        assert_eq!(proxied(Policy::ProxyHttps), [true, false, true, false]);
        assert_eq!(proxied(Policy::ProxyAll), [true, true, false, false]);
        assert_eq!(proxied(Policy::PublicOnly), [true, false, true, false]);
    }
}
