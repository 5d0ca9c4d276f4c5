//! Renewing a credential after a 401.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use meshling_carrier::{Body, CarrierError, Outcome};

const MAX_REQUEST: usize = 32 * 1024 * 1024;

/// Sends a request with the credential that `lease` gives, which may be any set of headers.
///
/// A 401 says that the request did not run. So `refused` is told, and the request is sent once
/// more with a new lease. The last response is returned with its lease, even if it is a 401.
pub async fn with_renewal<Lease, Leasing, Sending>(
    lease: impl Fn() -> Leasing,
    send: impl Fn(&Lease) -> Sending,
    refused: impl Fn(&Lease),
) -> Result<(Lease, Response<Body>), CarrierError>
where
    Leasing: Future<Output = Result<Lease, CarrierError>>,
    Sending: Future<Output = Result<Response<Body>, CarrierError>>,
{
    let mut is_last_attempt = false;
    loop {
        let lease = lease().await?;
        let response = send(&lease).await?;
        let is_refused = response.status() == StatusCode::UNAUTHORIZED;
        if is_refused {
            refused(&lease);
        }
        if !is_refused || is_last_attempt {
            return Ok((lease, response));
        }
        is_last_attempt = true;
    }
}

/// Reads a request's body, of at most 32 MiB, so that it can be sent again after a 401.
pub async fn buffered(request: Request<Body>) -> Result<Request<Bytes>, CarrierError> {
    let (head, body) = request.into_parts();
    let body = body.bytes(MAX_REQUEST).await;
    Ok(Request::from_parts(
        head,
        body.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?,
    ))
}
