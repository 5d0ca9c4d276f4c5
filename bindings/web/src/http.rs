//! HTTP in both directions. A request's body crosses whole, and a response's chunk by chunk.

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use js_sys::{Array, Function, Promise, Uint8Array};
use meshling::{
    Caller,
    http::{Body, BoxError, HttpService},
    mesh::HttpClient,
};
use meshling_runtime::js::{self, SendWrapper};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{
    callback::Callback,
    error::{Result, cut, failed, invalid},
    operation::{Cancel, Stream, run},
    values::{describe_caller, parsed},
};

/// As for a request that is sent by a service's name.
const MAX_REQUEST: usize = 16 * 1024 * 1024;

#[wasm_bindgen]
pub struct Http(HttpClient);

impl From<HttpClient> for Http {
    fn from(client: HttpClient) -> Self {
        Self(client)
    }
}

#[wasm_bindgen]
impl Http {
    /// Gives the status, the headers, and a stream of the body.
    pub fn send(
        &self,
        method: &str,
        url: &str,
        headers: &str,
        body: Vec<u8>,
        cancel: Cancel,
    ) -> Result<Promise> {
        let mut request = Request::new(body);
        *request.method_mut() = parsed(method)?;
        *request.uri_mut() = parsed(url)?;
        *request.headers_mut() = headers_in(headers).map_err(invalid)?;
        let client = self.0.clone();
        Ok(run(cancel, async move {
            let (head, body) = client.send(request).await.map_err(failed)?.into_parts();
            let chunks = body.into_stream().map_ok(|chunk| Uint8Array::from(&*chunk)).map_err(cut);
            let headers = describe_headers(&head.headers).to_string();
            Ok(Array::of3(
                &head.status.as_u16().into(),
                &headers.into(),
                &Stream::new(chunks).into(),
            ))
        }))
    }
}

/// `handler` is asked with a request's head and body. It gives the status, the headers, and the
/// reader of the body if there is one.
pub(crate) fn backend(handler: Function) -> impl HttpService {
    let handler = Callback::from(handler);
    tower::service_fn(move |request| SendWrapper::new(answer(handler.clone(), request)))
}

async fn answer(
    handler: Callback,
    request: Request<Body>,
) -> std::result::Result<Response<Body>, BoxError> {
    let (head, body) = request.into_parts();
    let body = match body.received(MAX_REQUEST).await {
        Ok(body) => body,
        Err((status, error)) => {
            return Ok(Response::builder().status(status).body(error.to_string().into())?);
        }
    };
    let described = json!({
        "method": head.method.as_str(),
        "url": format!("http://mesh{}", head.uri),
        "headers": describe_headers(&head.headers),
        "caller": head.extensions.get::<Caller>().map(describe_caller),
    });
    let answer = handler.ask(&[described.to_string().into(), Uint8Array::from(&*body).into()]);
    let answer: Array = answer.await?.unchecked_into();
    let reader = Some(answer.get(2)).filter(JsValue::is_object);
    let body = reader.map_or_else(Body::default, |reader| body_of(Reading(Some(reader.into()))));
    let mut response =
        Response::builder().status(answer.get(0).as_f64().unwrap_or_default() as u16).body(body)?;
    *response.headers_mut() = headers_in(&answer.get(1).as_string().unwrap_or_default())?;
    Ok(response)
}

#[wasm_bindgen]
extern "C" {
    /// A `ReadableStreamDefaultReader`, whose `cancel` never fails.
    type Reader;

    #[wasm_bindgen(method)]
    fn read(this: &Reader) -> Promise;

    #[wasm_bindgen(method)]
    fn cancel(this: &Reader);
}

struct Reading(Option<Reader>);

impl Drop for Reading {
    /// In a task of its own, since the stream's source may call us, and a lock may be held here.
    fn drop(&mut self) {
        if let Some(reader) = self.0.take() {
            wasm_bindgen_futures::spawn_local(async move { reader.cancel() });
        }
    }
}

fn body_of(reading: Reading) -> Body {
    let chunks = stream::try_unfold(reading, async |reading| {
        let Some(reader) = &reading.0 else { return Ok(None) };
        let read = js::settled(reader.read()).await?;
        if js::member(&read, "done").is_truthy() {
            return Ok(None);
        }
        match js::member(&read, "value").dyn_into::<Uint8Array>() {
            Ok(chunk) => Ok(Some((Bytes::from(chunk.to_vec()), reading))),
            Err(_) => Err("a chunk of a response's body must be a Uint8Array".to_owned()),
        }
    });
    Body::from_stream(SendWrapper::new(chunks))
}

/// In `fetch`, each character of a header's value stands for one byte.
fn headers_in(json: &str) -> std::result::Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    for (name, value) in serde_json::from_str::<Vec<(String, String)>>(json)? {
        let bytes = value.chars().map(u8::try_from).collect::<std::result::Result<Vec<_>, _>>()?;
        headers.try_append(HeaderName::try_from(name)?, HeaderValue::try_from(bytes)?)?;
    }
    Ok(headers)
}

fn describe_headers(headers: &HeaderMap) -> Value {
    let text =
        |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect::<String>();
    headers.iter().map(|(name, value)| json!([name.as_str(), text(value)])).collect()
}
