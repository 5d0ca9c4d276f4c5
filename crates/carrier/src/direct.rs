use std::{
    error::Error,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response, uri::Scheme};
use tokio::sync::OnceCell;

use crate::{Body, CarrierError, Outcome, PrivateAddress, guard, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Ordinary HTTP and HTTPS as a carrier, with connections reused. It follows no redirect and
/// retries nothing, so a request goes once, to the place that it names.
#[derive(Clone, Debug, Default)]
pub struct Direct(Arc<Clients>);

#[derive(Debug, Default)]
struct Clients {
    is_guarded: bool,
    plain: OnceCell<reqwest::Client>,
    secure: OnceCell<reqwest::Client>,
}

impl Direct {
    /// For URLs that a stranger supplies: it dials only public addresses, and through no proxy.
    /// Any other is a [`PrivateAddress`] error.
    pub fn public_only() -> Self {
        Self(Arc::new(Clients { is_guarded: true, ..Clients::default() }))
    }

    async fn send(self, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        let client = self.client(request.uri().scheme() == Some(&Scheme::HTTPS)).await?;
        let request =
            reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(failure)?;
        if self.0.is_guarded {
            guard::check_literal(request.url()).map_err(PrivateAddress::carried)?;
        }
        Ok(Response::from(client.execute(request).await.map_err(failure)?).map(Body::new))
    }

    /// Only HTTPS needs the system's certificates, which are slow to read and may be absent. Only
    /// HTTPS takes a proxy from the environment, which would otherwise see requests in the clear.
    async fn client(&self, secure: bool) -> Result<&reqwest::Client, CarrierError> {
        let build = async || {
            let builder = reqwest::Client::builder()
                .connect_timeout(CONNECT_TIMEOUT)
                .tcp_nodelay(true)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never());
            let builder = if secure { builder } else { builder.tls_certs_only([]).no_proxy() };
            let builder = if self.0.is_guarded {
                builder.no_proxy().dns_resolver(guard::PublicNames)
            } else {
                builder
            };
            let built = tokio::task::spawn_blocking(|| builder.build()).await;
            built.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?.map_err(failure)
        };
        if secure { &self.0.secure } else { &self.0.plain }.get_or_try_init(build).await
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
        Box::pin(self.clone().send(request))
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
    CarrierError::new(
        outcome,
        format!("the request{origin} failed: {}", with_causes(&error.without_url())),
    )
}
