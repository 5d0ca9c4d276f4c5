//! Following redirects. A request carries its server's secret, so it goes to no other origin.

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header};
use meshling_carrier::{Body, Http, excerpt, retry::Harmless, urls::without_secrets};
use url::Url;

use crate::Error;

const MAX_REDIRECTS: usize = 5;

/// A request that can be sent to another place.
pub(super) struct Outbound {
    pub(super) method: Method,
    pub(super) url: Uri,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) is_harmless: bool,
}

impl Outbound {
    fn to_request(&self) -> Request<Body> {
        let body = if self.body.is_empty() { Body::default() } else { self.body.clone().into() };
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.url.clone();
        *request.headers_mut() = self.headers.clone();
        if self.is_harmless {
            request.extensions_mut().insert(Harmless);
        }
        request
    }
}

/// The response at the end of the redirects, and its URL if later requests should go straight there.
pub(super) async fn follow(
    http: &Http,
    mut request: Outbound,
) -> Result<(Response<Body>, Option<Uri>), Error> {
    let mut has_moved = None;
    for _ in 0..=MAX_REDIRECTS {
        let response = http.send(request.to_request()).await?;
        let status = response.status();
        let location = response.headers().get(header::LOCATION).filter(|_| status.is_redirection());
        let Some(location) = location else {
            return Ok((response, (has_moved == Some(true)).then_some(request.url)));
        };
        let location = String::from_utf8_lossy(location.as_bytes());
        // The others let a client turn a POST into a GET, so the server may have acted on it.
        let keeps_request = request.method == Method::GET
            || matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let Some(next) = within_origin(&request.url, &location).filter(|_| keeps_request) else {
            let place = excerpt(without_secrets(&location));
            let text = format!("it redirects to {place}; if that is the server, use that URL");
            return Err(Error::Status { status: status.as_u16(), text });
        };
        let is_for_good = status == StatusCode::PERMANENT_REDIRECT
            || next.path().trim_end_matches('/') == request.url.path().trim_end_matches('/');
        has_moved = Some(has_moved.unwrap_or(true) && is_for_good);
        request.url = next;
    }
    let text = format!("it redirects more than the limit of {MAX_REDIRECTS} times");
    Err(Error::Status { status: StatusCode::TEMPORARY_REDIRECT.as_u16(), text })
}

/// Where `reference` leads from `base`, unless that is another origin.
pub(super) fn within_origin(base: &Uri, reference: &str) -> Option<Uri> {
    let base = Url::parse(&base.to_string()).ok()?;
    let mut target = base.join(reference).ok()?;
    // A server behind a proxy that ends TLS writes its own URL with `http`. We stay on `https`.
    if (base.scheme(), target.scheme()) == ("https", "http") {
        target.set_scheme("https").ok()?;
    }
    target.set_fragment(None);
    // The official clients follow a move to TLS too, if both use their usual ports.
    let moves_to_tls = target.scheme() == "https"
        && target.host() == base.host()
        && target.port().or(base.port()).is_none();
    (target.origin() == base.origin() || moves_to_tls).then(|| target.as_str().parse().ok())?
}
