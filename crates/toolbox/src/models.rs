//! One OpenAI-compatible API over the model servers of every source.

mod problem;
mod table;

use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use meshling_carrier::{
    Body, CarrierError, HeadTimeout, Http, HttpService, Outcome, Step, Turn,
    headers::remove_hop_by_hop,
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

pub(crate) use self::problem::Problem;
use self::table::Tables;
use crate::Source;

const MAX_REQUEST: usize = 16 * 1024 * 1024;
const MAX_SERVERS: usize = 3;
/// A completion that is not streamed says nothing until it is whole.
const PATIENCE: Duration = Duration::from_mins(10);
pub(crate) const REQUIRED_LABELS: &str = "x-mesh-required-labels";
/// No other header is passed on, so neither is the caller's key.
const PASSED_ON: [&str; 4] = ["accept", "content-type", "openai-beta", REQUIRED_LABELS];
/// OpenAI's clients obey it. Without it they repeat a request after any 5xx.
const SHOULD_RETRY: &str = "x-should-retry";

/// A server lacks the labels that one request asks for, which says nothing of its health.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Ineligible(pub(crate) String);

/// An OpenAI-compatible server that a [`Source`] has.
#[derive(Clone, Debug)]
pub struct ModelServer {
    id: String,
    owner: String,
    http: Http,
    unlisted: Option<String>,
}

impl ModelServer {
    /// `service` is sent paths such as `/models` and `/chat/completions`. `id` tells it from every
    /// other server, and `owner` is what its models are `owned_by`.
    pub fn new(id: impl Into<String>, owner: impl Into<String>, service: impl HttpService) -> Self {
        Self { id: id.into(), owner: owner.into(), http: Http::new(service), unlisted: None }
    }

    /// The model to offer if the server has no list of them.
    #[must_use]
    pub fn or_offering(self, model: impl Into<String>) -> Self {
        Self { unlisted: Some(model.into()), ..self }
    }
}

/// `GET /models`, `POST /chat/completions` and `POST /completions`, with or without `/v1` before
/// them, as a [`tower::Service`]. Responses stream.
///
/// A request goes to the servers of its `model` in turn. It moves to another only if it was never
/// sent, or was refused with 429 or 503, so no completion is paid for twice.
#[derive(Clone)]
pub struct Models(Arc<Tables>);

impl Models {
    /// The base URL to give an OpenAI client that sends through this service. It names no real host.
    pub const BASE_URL: &str = "http://models.invalid";

    /// Answers one request. Every failure is a response in OpenAI's form.
    pub async fn send(&self, request: Request<impl Into<Body>>) -> Response<Body> {
        let (head, body) = request.map(Into::into).into_parts();
        let path = head.uri.path();
        let path = path.strip_prefix("/v1").unwrap_or(path);
        let answer = match (path, &head.method) {
            ("/models", &Method::GET) => Ok(self.list().await),
            ("/chat/completions" | "/completions", &Method::POST) => {
                Turn::current()
                    .continuing(&head.headers)
                    .scope(self.complete(path, &head, body))
                    .await
            }
            ("/models" | "/chat/completions" | "/completions", method) => Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                format!("{path} takes no {method}"),
            )),
            _ => {
                Err(Problem::new(StatusCode::NOT_FOUND, "not_found", format!("there is no {path}")))
            }
        };
        answer.unwrap_or_else(Problem::into_response)
    }

    pub(crate) fn new(sources: Vec<Arc<dyn Source>>, deadline: Duration) -> Self {
        Self(Arc::new(Tables::new(sources, deadline)))
    }

    async fn list(&self) -> Response<Body> {
        let table = self.0.recent().await;
        let models = table.models().map(
            |(id, owner)| json!({"id": id, "object": "model", "created": 0, "owned_by": owner}),
        );
        problem::json_response(
            StatusCode::OK,
            &json!({"object": "list", "data": models.collect::<Vec<_>>()}),
        )
    }

    async fn complete(
        &self,
        path: &str,
        head: &Parts,
        body: Body,
    ) -> Result<Response<Body>, Problem> {
        let since = Instant::now();
        let body = body.received(MAX_REQUEST).await.map_err(|(status, error)| {
            let code = if status == StatusCode::PAYLOAD_TOO_LARGE {
                "request_too_large"
            } else {
                "invalid_request"
            };
            Problem::new(status, code, error)
        })?;
        let model = model_of(&body)?;
        let (mut tried, mut refusal, mut failure) = (Vec::new(), None, None);
        let mut tries_left = MAX_SERVERS;
        // A refusal is passed back at once, with no search for new servers.
        while tries_left > 0
            && let Some(server) =
                self.0.pick(&model, &tried, refusal.is_none().then_some(since)).await
        {
            tried.push(server.id.clone());
            let request = forwarded(path, head, body.clone())?;
            match Step::Model(&model).run(server.http.send(request)).await {
                Ok(response) if is_refusal(&response) => refusal = Some(response),
                Ok(response) => return Ok(passed_back(response)),
                Err(error) if error.outcome().may_have_run() => {
                    self.0.rest(&server);
                    return Ok(passed_back(
                        Problem::new(StatusCode::BAD_GATEWAY, "outcome_unknown", error)
                            .into_response(),
                    ));
                }
                Err(error) if error.downcast_ref::<Ineligible>().is_some() => {
                    failure.get_or_insert(error);
                    continue;
                }
                Err(error) => failure = Some(error),
            }
            tries_left -= 1;
            self.0.rest(&server);
        }
        refusal.map(passed_back).ok_or_else(|| self.unserved(&model, failure))
    }

    fn unserved(&self, model: &str, failure: Option<CarrierError>) -> Problem {
        let Some(error) = failure else {
            let message = format!("no provider serves the model {model:?}{}", self.0.excuses());
            return Problem::new(StatusCode::NOT_FOUND, "model_not_found", message);
        };
        let is_choosy = error.downcast_ref::<Ineligible>().is_some();
        let code = if is_choosy { "no_eligible_provider" } else { "no_available_provider" };
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, error)
    }
}

fn model_of(body: &[u8]) -> Result<String, Problem> {
    #[derive(Deserialize)]
    struct Completion {
        model: String,
    }
    let invalid = |reason: String| Problem::new(StatusCode::BAD_REQUEST, "invalid_request", reason);
    match serde_json::from_slice(body) {
        Ok(Completion { model }) if model.is_empty() => Err(invalid("the model is empty".into())),
        Ok(Completion { model }) => Ok(model),
        Err(error) => Err(invalid(format!("the body must be a JSON object with a model: {error}"))),
    }
}

fn forwarded(path: &str, head: &Parts, body: Bytes) -> Result<Request<Body>, Problem> {
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut request = Request::post(format!("{path}{query}")).extension(HeadTimeout(PATIENCE));
    for (name, value) in head.headers.iter().filter(|(name, _)| PASSED_ON.contains(&name.as_str()))
    {
        request = request.header(name, value);
    }
    request
        .body(body.into())
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, "invalid_request", error))
}

fn is_refusal(response: &Response<Body>) -> bool {
    matches!(response.status().as_u16(), 429 | 503)
        || response.extensions().get() == Some(&Outcome::Refused)
}

fn passed_back(mut response: Response<Body>) -> Response<Body> {
    let may_have_run = !is_refusal(&response) && !response.status().is_success();
    let headers = response.headers_mut();
    remove_hop_by_hop(headers);
    headers.remove(header::SET_COOKIE);
    if may_have_run {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
    response
}

impl tower::Service<Request<Body>> for Models {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let models = self.clone();
        Box::pin(async move { Ok(models.send(request).await) })
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").finish_non_exhaustive()
    }
}
