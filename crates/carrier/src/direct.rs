#[cfg_attr(not(target_family = "wasm"), path = "direct/native.rs")]
#[cfg_attr(target_family = "wasm", path = "direct/web.rs")]
mod platform;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};

use self::platform::Client;
use crate::{Body, CarrierError};

/// Ordinary HTTP and HTTPS as a carrier, with connections reused. It follows no redirect and
/// retries nothing, so a request goes once, to the place that it names.
///
/// HTTPS takes a proxy from the environment. Plain HTTP takes none, since a proxy would see its
/// requests in the clear. A response in gzip or deflate is decoded, unless its request had an `Accept-Encoding`.
///
/// In a browser it is `fetch`, with no cookies and no cache, and the browser chooses proxies and
/// certificates. There [`public_only`](Self::public_only) and [`with_roots`](Self::with_roots) refuse every request.
#[derive(Clone, Debug, Default)]
pub struct Direct(Arc<Client>);

#[derive(Clone, Debug, Default)]
struct Settings {
    policy: Policy,
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "a browser has its own"))]
    connect_timeout: Option<Duration>,
    roots: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Policy {
    #[default]
    ProxyHttps,
    ProxyAll,
    PublicOnly,
}

impl Direct {
    /// For URLs that a stranger supplies: it dials only public addresses. Any other is a
    /// [`PrivateAddress`](crate::PrivateAddress) error. Where HTTPS takes a proxy, a name
    /// that does not resolve here is left to that proxy.
    pub fn public_only() -> Self {
        Self::with_policy(Policy::PublicOnly)
    }

    /// For a user who has agreed to send requests in the clear: plain HTTP takes a proxy from the
    /// environment too. Loopback is reached with no proxy, whatever the scheme.
    pub fn proxying_plain_http() -> Self {
        Self::with_policy(Policy::ProxyAll)
    }

    /// Sets how long connecting may take, with the name lookup and TLS. The default is 10 s.
    #[must_use]
    pub fn with_connect_timeout(self, limit: Duration) -> Self {
        Self::with(Settings { connect_timeout: Some(limit), ..self.0.settings.clone() })
    }

    /// Trusts the certificates in this PEM text, instead of the system's.
    #[must_use]
    pub fn with_roots(self, pem: impl Into<Bytes>) -> Self {
        Self::with(Settings { roots: Some(pem.into()), ..self.0.settings.clone() })
    }

    fn with_policy(policy: Policy) -> Self {
        Self::with(Settings { policy, ..Settings::default() })
    }

    fn with(settings: Settings) -> Self {
        Self(Arc::new(Client::new(settings)))
    }
}

impl tower::Service<Request<Body>> for Direct {
    type Response = Response<Body>;
    type Error = CarrierError;
    type Future = BoxFuture<'static, Result<Response<Body>, CarrierError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CarrierError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.0.clone().send(request))
    }
}
