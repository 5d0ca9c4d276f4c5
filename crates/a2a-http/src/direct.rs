use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response, uri::Scheme};
use meshling_outcome::{CarrierError, Outcome, with_causes};
use std::sync::Arc;
use tokio::sync::OnceCell;

use crate::Body;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Ordinary HTTP and HTTPS as a carrier, with connections reused. It follows no redirect and
/// retries nothing, so a request goes once, to the place that it names.
#[derive(Clone, Debug, Default)]
pub struct Direct(Arc<Clients>);

#[derive(Debug, Default)]
struct Clients {
    plain: OnceCell<reqwest::Client>,
    secure: OnceCell<reqwest::Client>,
}

impl Direct {
    async fn send(self, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        let client = self.client(request.uri().scheme() == Some(&Scheme::HTTPS)).await?;
        let request =
            reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(failure)?;
        Ok(Response::from(client.execute(request).await.map_err(failure)?).map(Body::new))
    }

    /// Only HTTPS needs the system's certificates, which are slow to read and may be absent. Only
    /// HTTPS takes a proxy from the environment, which would otherwise see requests in the clear.
    async fn client(&self, secure: bool) -> Result<&reqwest::Client, CarrierError> {
        let build = async || {
            let builder = reqwest::Client::builder()
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never());
            let builder = if secure { builder } else { builder.tls_certs_only([]).no_proxy() };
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

/// `text` as an `http` or `https` URL.
pub(crate) fn http_url(text: &str) -> Result<url::Url, crate::Error> {
    let url =
        url::Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| crate::Error::InvalidUrl(without_secrets(text)))
}

/// What may be shown of a URL, valid or not: neither its user and password nor its query.
pub(crate) fn without_secrets(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    url.rsplit_once('@').map_or_else(|| url.into(), |(_, rest)| format!("…@{rest}"))
}
