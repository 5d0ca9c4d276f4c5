use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use meshling_runtime::time::timeout;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::{Body, BoxError, CarrierError, Direct, Outcome};

/// In a request's extensions: how long its carrier should wait for the head of the response.
#[derive(Clone, Copy, Debug)]
pub struct HeadTimeout(pub Duration);

/// Any [`Service`] that can carry HTTP requests. It is implemented for all of them.
pub trait HttpService:
    Service<Request<Body>, Response = Response<Body>, Error: Into<BoxError>, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> HttpService for S where
    S: Service<Request<Body>, Response = Response<Body>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// An [`HttpService`] of any type, by default [`Direct`].
#[derive(Clone, Debug)]
pub struct Http(BoxCloneSyncService<Request<Body>, Response<Body>, CarrierError>);

impl Http {
    /// Unless the service's error is a [`CarrierError`] that says otherwise, a request that it
    /// fails counts as one that may have run.
    pub fn new<S: HttpService>(service: S) -> Self {
        let service = service.map_err(|error: S::Error| match error.into().downcast() {
            Ok(known) => *known,
            Err(other) => CarrierError::new(Outcome::MayHaveRun, other),
        });
        Self(BoxCloneSyncService::new(service))
    }

    /// Sends `request` once, and returns when the head of the response is in.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, CarrierError> {
        self.0.clone().oneshot(request).await
    }

    /// Sends `request` once, and gives up when the head of the response, or any chunk after it,
    /// takes longer than `patience`.
    pub async fn send_within(
        &self,
        patience: Duration,
        request: Request<Body>,
    ) -> Result<Response<Body>, CarrierError> {
        let response =
            timeout(patience, self.send(request)).await.map_err(|_| late(patience))??;
        Ok(response.map(|body| body.with_patience(patience)))
    }

    /// The whole response, which must arrive within `time` and have at most `limit` bytes.
    pub async fn fetch(
        &self,
        time: Duration,
        limit: usize,
        request: Request<Body>,
    ) -> Result<Response<Bytes>, CarrierError> {
        let fetching = async {
            let (head, body) = self.send(request).await?.into_parts();
            let body = body
                .bytes(limit)
                .await
                .map_err(|error| CarrierError::new(Outcome::MayHaveRun, error))?;
            Ok(Response::from_parts(head, body))
        };
        timeout(time, fetching).await.map_err(|_| late(time))?
    }
}

fn late(limit: Duration) -> CarrierError {
    CarrierError::new(Outcome::MayHaveRun, format!("no answer within {limit:?}"))
}

impl Default for Http {
    fn default() -> Self {
        Self::new(Direct::default())
    }
}
