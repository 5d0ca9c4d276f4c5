use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use meshling_carrier::{Body, CarrierError, Outcome, retry::with_renewal};

const MAX_REQUEST: usize = 32 * 1024 * 1024;

/// A token, ready to be an `Authorization` header. `Debug` does not show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bearer(HeaderValue);

impl Bearer {
    /// `None` if the token is empty, or holds anything but printable ASCII.
    pub fn new(token: &str) -> Option<Self> {
        let mut value = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        value.set_sensitive(true);
        (!token.is_empty() && token.is_ascii()).then_some(Self(value))
    }

    /// The token itself.
    pub fn expose(&self) -> &str {
        self.0.to_str().ok().and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default()
    }

    /// Puts it on a request, in place of any other authorization.
    pub fn authorize<B>(&self, request: &mut Request<B>) {
        request.headers_mut().insert(header::AUTHORIZATION, self.0.clone());
    }
}

/// Where the tokens for one server come from.
pub trait BearerSource: Sync {
    /// A token, with whatever the source needs to know it again.
    type Lease: AsRef<Bearer> + Send + Sync;

    /// The token to use now.
    fn lease(&self) -> impl Future<Output = Result<Self::Lease, CarrierError>> + Send;

    /// The server answered 401 to this token, so it should not be leased again.
    fn refused(&self, lease: &Self::Lease);
}

/// Sends `request` with a token. A 401 says that it did not run, so it is sent once more with a
/// new one. A second 401 is returned.
pub async fn send_authorized<F>(
    source: &impl BearerSource,
    request: &Request<Bytes>,
    send: impl Fn(Request<Body>) -> F,
) -> Result<Response<Body>, CarrierError>
where
    F: Future<Output = Result<Response<Body>, CarrierError>>,
{
    let send_with = |lease: &_| {
        let mut request = request.clone().map(Body::from);
        Bearer::authorize(AsRef::as_ref(lease), &mut request);
        send(request)
    };
    let discard_if_refused = |lease: &_, sent: &Result<Response<Body>, _>| {
        let is_refused =
            sent.as_ref().is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED);
        if is_refused {
            source.refused(lease);
        }
        is_refused
    };
    with_renewal(|| source.lease(), send_with, discard_if_refused).await?.1
}

/// Reads a request's body, of at most 32 MiB, so that [`send_authorized`] can send it twice.
pub async fn buffered(request: Request<Body>) -> Result<Request<Bytes>, CarrierError> {
    let (head, body) = request.into_parts();
    let body = body.bytes(MAX_REQUEST).await;
    Ok(Request::from_parts(
        head,
        body.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?,
    ))
}
