//! HTTP through JavaScript's `fetch`.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream;
use http::{HeaderName, Request, Response, StatusCode, header, request::Parts};
use js_sys::{Array, Promise, Uint8Array};
use meshling_runtime::js::{self, SendWrapper};
use wasm_bindgen::prelude::*;
use web_sys::{
    AbortController, Headers, ReadableStreamDefaultReader, ReferrerPolicy, RequestCache,
    RequestCredentials, RequestInit, RequestRedirect,
};

use super::{Policy, Settings};
use crate::{Body, CarrierError, Outcome};

/// A request's body is read whole first, since not every browser can stream one.
const MAX_REQUEST: usize = 64 * 1024 * 1024;

#[wasm_bindgen]
extern "C" {
    fn fetch(url: &str, init: &RequestInit) -> Promise;
}

#[derive(Debug, Default)]
pub(super) struct Client {
    pub(super) settings: Settings,
}

impl Client {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings }
    }

    pub(super) async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Body>, CarrierError> {
        if self.settings.policy == Policy::PublicOnly {
            return Err(unsent("a browser cannot tell whether a URL leads to a public address"));
        }
        if self.settings.roots.is_some() {
            return Err(unsent("a browser cannot be told which certificates to trust"));
        }
        let (head, body) = request.into_parts();
        let body = body.bytes(MAX_REQUEST).await.map_err(unsent)?;
        SendWrapper::new(exchange(head, body)).await
    }
}

async fn exchange(head: Parts, body: Bytes) -> Result<Response<Body>, CarrierError> {
    let (init, abort) = describe(&head, &body).map_err(|thrown| unsent(js::message(&thrown)))?;
    let answer = js::settled(fetch(&head.uri.to_string(), &init)).await.map_err(|cause| {
        // The URL's query may be a secret, so only its host is shown.
        let host = head.uri.host().unwrap_or_default();
        let advice = "in a page, the cause may be CORS or mixed content, which the console shows";
        CarrierError::new(
            Outcome::MayHaveRun,
            format!("the request to {host} failed: {cause}; {advice}"),
        )
    })?;
    Ok(response_of(&answer.unchecked_into(), abort))
}

fn describe(head: &Parts, body: &[u8]) -> Result<(RequestInit, AbortOnDrop), JsValue> {
    let headers = Headers::new()?;
    for (name, value) in &head.headers {
        headers.append(name.as_str(), &String::from_utf8_lossy(value.as_bytes()))?;
    }
    let abort = AbortOnDrop(AbortController::new()?);
    let init = RequestInit::new();
    init.set_method(head.method.as_str());
    init.set_headers(&headers);
    init.set_signal(Some(&abort.0.signal()));
    init.set_redirect(RequestRedirect::Manual);
    init.set_credentials(RequestCredentials::Omit);
    init.set_referrer_policy(ReferrerPolicy::NoReferrer);
    init.set_cache(RequestCache::NoStore);
    if !body.is_empty() {
        init.set_body(&Uint8Array::from(body));
    }
    Ok((init, abort))
}

fn response_of(answer: &web_sys::Response, abort: AbortOnDrop) -> Response<Body> {
    let reader = answer.body().map(|body| body.get_reader().unchecked_into());
    let mut response =
        Response::new(reader.map_or_else(Body::default, |reader| body_of(reader, abort)));
    // A browser shows a redirect as status 0.
    *response.status_mut() = StatusCode::from_u16(answer.status()).unwrap_or(StatusCode::FOUND);
    for entry in Array::from(&answer.headers()) {
        let text =
            |index| entry.unchecked_ref::<Array>().get(index).as_string().unwrap_or_default();
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(text(0)), text(1).try_into()) {
            response.headers_mut().append(name, value);
        }
    }
    // `fetch` has decoded the body.
    response.headers_mut().remove(header::CONTENT_ENCODING);
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
}

fn body_of(reader: ReadableStreamDefaultReader, abort: AbortOnDrop) -> Body {
    let chunks = stream::try_unfold((reader, abort), async |(reader, abort)| {
        let chunk = js::member(&js::settled(reader.read()).await?, "value");
        let chunk = chunk.dyn_into::<Uint8Array>().ok();
        Ok::<_, String>(chunk.map(|chunk| (chunk.to_vec().into(), (reader, abort))))
    });
    Body::from_stream(SendWrapper::new(chunks))
}

struct AbortOnDrop(AbortController);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn unsent(cause: impl ToString) -> CarrierError {
    CarrierError::new(Outcome::NeverSent, cause.to_string()).lasting()
}
