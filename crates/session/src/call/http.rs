use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Request, Response, header};
use meshling_a2a_http::{
    Body, BoxError,
    http1::{self, ClientStream, IdleStreams},
};
use meshling_carrier::{CallReport, CarrierError, HeadTimeout, Outcome, Turn};
use meshling_identity::PeerId;
use meshling_runtime::time::{Instant, timeout};
use meshling_wire::{
    Service,
    names::{BISCUIT_HEADER, REQUIRED_LABELS_HEADER},
    path::{PathError, Route, named_url, service_url, split_url_path},
};
use tower::ServiceExt;

use super::{Outbound, card, choice::Choices, named};
use crate::{Error, Peer, error::within, headers::remove_untrusted_headers, providers::Provider};

const HEAD_TIMEOUT: Duration = Duration::from_mins(1);

/// HTTP over the mesh, as a [`tower::Service`]. `http://mesh/<type>/<name>/<path>` reaches any
/// provider of a service, with a body of up to 16 MiB. [`url`](Self::url) names one peer.
///
/// Bodies stream both ways, and dropping a call or its response resets it. The head of the
/// response gets 60 s, unless the request has a [`HeadTimeout`] extension. An agent's card comes
/// back with its URLs rewritten, so that a client that follows them stays on the mesh.
#[derive(Clone, Debug)]
pub struct HttpClient {
    pub(super) outbound: Outbound,
    known: Option<Peer>,
    pub(super) chosen: Arc<Choices>,
}

/// Where a request goes.
pub(super) struct Destination {
    pub(super) provider: Provider,
    pub(super) service: Service,
}

impl Destination {
    /// Once it has been reached and verified.
    pub(super) fn note_in(&self, report: &mut CallReport) {
        report.set_party(self.provider.id());
        report.end_phase("connect", Instant::now());
    }
}

impl HttpClient {
    /// The URL of `service`, such as `inference://llm`, on `peer`. Append a path to it.
    pub fn url(peer: PeerId, service: &str) -> Result<String, Error> {
        Ok(service_url(peer, &service.parse()?))
    }

    /// The URL of `service` on whichever member provides it. Append a path to it.
    pub fn named_url(service: &str) -> Result<String, Error> {
        Ok(named_url(&service.parse()?))
    }

    /// Dials `peer` by its addresses whenever a URL names it.
    #[must_use]
    pub fn knowing(self, peer: impl Into<Peer>) -> Self {
        Self { known: Some(peer.into()), ..self }
    }

    /// Sends one request, at most once.
    pub async fn send(&self, request: Request<impl Into<Body>>) -> Result<Response<Body>, Error> {
        self.clone().sending(request.map(Into::into)).await
    }

    /// Not generic, and boxed, so that the future is compiled once.
    fn sending(self, request: Request<Body>) -> BoxFuture<'static, Result<Response<Body>, Error>> {
        Box::pin(self.route(request))
    }

    async fn route(mut self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let path = request.uri().path();
        let (peer, path) =
            split_url_path(path).map_or((None, path), |(peer, rest)| (Some(peer), rest));
        let route = Route::parse(path).map_err(|error| match error {
            PathError::UnknownType(_) | PathError::NoService(_) if peer.is_none() => Error::Invalid(format!(
                "{path:?} is not the path of a mesh URL: /<type>/<name>/… or /mesh/<peer>/<type>/<name>/…"
            )),
            other => other.into(),
        })?;
        let service = Service::new(route.kind, &route.name)?;
        for labels in request.headers().get_all(REQUIRED_LABELS_HEADER) {
            let labels = String::from_utf8_lossy(labels.as_bytes()).parse()?;
            self.outbound = self.outbound.requiring(labels);
        }

        let call = CallReport::outbound(format_args!(
            "{} /{}",
            request.method(),
            route.rest.trim_start_matches('/')
        ));
        let mut report = self.outbound.layer.metrics.report(call, &service);
        let answer = match peer {
            None => Box::pin(named::send(&self, &service, &route, request, &mut report)).await,
            Some(id) => {
                let peer =
                    self.known.clone().filter(|known| known.id == id).unwrap_or_else(|| id.into());
                async {
                    let to = self.verify(&peer, &service).await?;
                    to.note_in(&mut report);
                    let response =
                        self.send_to(&to, &service_url(id, &service), &route, request).await?;
                    let (mut response, is_refusal) = named::peek(response).await?;
                    if is_refusal {
                        response.extensions_mut().insert(Outcome::Refused);
                    }
                    Ok(response)
                }
                .await
            }
        };
        if answer.as_ref().is_err_and(|error| error.outcome() == Outcome::NeverSent) {
            report.end_phase("connect", Instant::now());
        }
        report.end_with_response(answer.as_ref().map_err(Error::outcome));
        answer
    }

    /// `base` is the service's URL, as its cards are to give it.
    pub(super) async fn send_to(
        &self,
        to: &Destination,
        base: &str,
        route: &Route,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Error> {
        self.set_headers(request.headers_mut(), to.provider.id())?;
        if card::is_asked_for(request.method(), route) {
            return Box::pin(card::fetch(self, to, base, route, request)).await;
        }
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let below = format!("{}{query}", route.rest);
        if card::is_extended(&mut request, route).await? {
            return Box::pin(card::fetch_extended(self, to, base, &below, request)).await;
        }
        self.exchange(to, &below, request).await
    }

    pub(crate) fn new(outbound: Outbound) -> Self {
        Self { outbound, known: None, chosen: Arc::default() }
    }

    pub(crate) fn into_carrier(
        self,
    ) -> tower::util::BoxCloneSyncService<Request<Body>, Response<Body>, CarrierError> {
        tower::util::BoxCloneSyncService::new(ServiceExt::<Request<Body>>::map_err(
            self,
            CarrierError::from,
        ))
    }

    /// `below` is what follows the service's name, query included.
    pub(super) async fn exchange(
        &self,
        to: &Destination,
        below: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Error> {
        let target = format!("/{}/{}{below}", to.service.kind(), to.service.name());
        *request.uri_mut() = target
            .parse()
            .map_err(|error| Error::Invalid(format!("the URL is not valid: {error}")))?;
        let limit = request.extensions().get().map_or(HEAD_TIMEOUT, |&HeadTimeout(limit)| limit);

        let idle = to.provider.idle_streams().filter(|_| IdleStreams::suits(&request));
        let response = match idle.and_then(|idle| Some((idle.take()?, idle))) {
            Some((stream, idle)) => timeout(limit, stream.send(request, idle)).await,
            None => {
                let opening = self.outbound.layer.providers.open_http(&to.provider);
                let stream = within(limit.min(HEAD_TIMEOUT), "open a stream", opening).await?;
                let sending = match idle {
                    Some(idle) => ClientStream::start(stream, request, idle).boxed(),
                    None => http1::send(stream, request).boxed(),
                };
                timeout(limit, sending).await
            }
        };
        let late = || {
            CarrierError::new(
                Outcome::MayHaveRun,
                format!("outcome unknown: no response came within {limit:?}"),
            )
        };
        // The body keeps the member on the mesh, as any other handle does.
        Ok(response.map_err(|_| late())??.map(|body| body.holding(self.outbound.keep_alive())))
    }

    pub(super) async fn verify(
        &self,
        peer: &Peer,
        service: &Service,
    ) -> Result<Destination, Error> {
        let wanted = self.outbound.wanted(Some(service));
        let provider = self.outbound.layer.providers.verify(peer, &wanted).await?;
        Ok(Destination { provider, service: service.clone() })
    }

    fn set_headers(&self, headers: &mut HeaderMap, peer: PeerId) -> Result<(), Error> {
        let value = |text: String| {
            HeaderValue::try_from(text).map_err(|error| Error::Invalid(error.to_string()))
        };
        remove_untrusted_headers(headers);
        Turn::current().mark_trace(headers);
        let mut token = value(self.outbound.token().to_base64())?;
        token.set_sensitive(true);
        headers.insert(header::HOST, value(peer.to_string())?);
        headers.insert(BISCUIT_HEADER, token);
        Ok(())
    }
}

impl<B> tower::Service<Request<B>> for HttpClient
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.clone().sending(request.map(Body::new))
    }
}
