//! The interface that a client has picked from a card, and one exchange on it.

use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use http::{Method, Request, Response, header};
use meshling_carrier::{HeadTimeout, Http, Turn, excerpt, retry::Harmless, sse, urls};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::ChooseInterface;
use crate::{
    AgentCard, Body, CARD_PATH, Dialect, Error, MAX_CARD, MAX_MESSAGE,
    card::{HTTP_JSON, JSON_RPC, text},
    dialect::{Operation, VERSION_HEADER, to_json},
    error::code,
    http1::too_large,
};

pub(super) struct Endpoint {
    card: AgentCard,
    url: Url,
    is_json_rpc: bool,
    may_change_dialect: bool,
    tenant: Option<String>,
    /// What the card claims, until the agent shows otherwise.
    dialect: Mutex<Dialect>,
}

pub(super) enum Answer {
    Whole(Value),
    Events(BoxStream<'static, Result<Value, Error>>),
}

impl Answer {
    pub(super) fn whole(self) -> Result<Value, Error> {
        if let Self::Whole(result) = self {
            Ok(result)
        } else {
            Err(Error::bad_answer("it is a stream"))
        }
    }
}

pub(super) async fn fetch_card(carrier: &Http, agent_url: &str) -> Result<AgentCard, Error> {
    let mut url = http_url(agent_url)?;
    if !url.path().ends_with(".json") {
        url.set_path(&format!("{}{CARD_PATH}", url.path().trim_end_matches('/')));
    }
    let response = carrier.send(request(Method::GET, &url, Dialect::V1, None)?).await?;
    let (status, body) = (response.status(), response.into_body().bytes(MAX_CARD).await?);
    if status.is_success() { AgentCard::from_json(&body) } else { Err(status_error(status, &body)) }
}

impl Endpoint {
    pub(super) fn choose(
        card: AgentCard,
        agent_url: &str,
        choose: Option<ChooseInterface>,
    ) -> Result<Self, Error> {
        let chosen = choose.and_then(|choose| choose(&card));
        let offered = chosen.map_or_else(|| card.interfaces(), |interface| vec![interface]);
        let usable = offered.into_iter().filter(|interface| {
            interface.binding == JSON_RPC
                || (interface.binding == HTTP_JSON && interface.dialect == Dialect::V1)
        });
        let best = usable
            .min_by_key(|interface| std::cmp::Reverse(interface.dialect))
            .ok_or(Error::NoInterface)?;

        let mut base = http_url(agent_url)?;
        let root = base.path().strip_suffix(CARD_PATH).unwrap_or(base.path()).trim_end_matches('/');
        base.set_path(&format!("{root}/"));
        let url = base.join(&best.url).map_err(|_| Error::invalid_url(&best.url))?;
        let is_json_rpc = best.binding == JSON_RPC;
        Ok(Self {
            card,
            url: http_url(url.as_str())?,
            is_json_rpc,
            may_change_dialect: choose.is_none(),
            tenant: best.tenant,
            dialect: Mutex::new(best.dialect),
        })
    }

    pub(super) fn card(&self) -> &AgentCard {
        &self.card
    }

    /// Cards often claim the wrong version. A method that was not found has not run, so the
    /// other dialect gets one try, and is kept if the agent understands it.
    pub(super) async fn ask(
        &self,
        carrier: &Http,
        operation: Operation<'_>,
        patience: Duration,
    ) -> Result<Answer, Error> {
        let is_foreign = |answer: &Result<Answer, Error>| {
            self.is_json_rpc
                && self.may_change_dialect
                && matches!(
                    answer,
                    Err(Error::Rpc {
                        code: code::METHOD_NOT_FOUND | code::VERSION_NOT_SUPPORTED,
                        ..
                    })
                )
        };
        let dialect = *self.dialect.lock();
        let first = self.exchange(carrier, operation, dialect, patience).await;
        if !is_foreign(&first) {
            return first;
        }
        let second = self.exchange(carrier, operation, dialect.other(), patience).await;
        if is_foreign(&second) {
            return first;
        }
        if matches!(second, Ok(_) | Err(Error::Rpc { .. })) {
            *self.dialect.lock() = dialect.other();
        }
        second
    }

    async fn exchange(
        &self,
        carrier: &Http,
        operation: Operation<'_>,
        dialect: Dialect,
        patience: Duration,
    ) -> Result<Answer, Error> {
        let mut request = if self.is_json_rpc {
            self.json_rpc(operation, dialect)
        } else {
            self.rest(operation)
        }?;
        match operation {
            Operation::Stream(_) | Operation::Subscribe(_) => {
                request.headers_mut().insert(header::ACCEPT, sse::MEDIA_TYPE);
            }
            Operation::Get(_) => drop(request.extensions_mut().insert(Harmless)),
            Operation::Send { .. } | Operation::Cancel(_) => {}
        }
        request.extensions_mut().insert(HeadTimeout(patience));
        self.read(carrier.send(request).await?).await
    }

    fn json_rpc(&self, operation: Operation<'_>, dialect: Dialect) -> Result<Request<Body>, Error> {
        let mut params = dialect.params(operation);
        if let (Some(tenant), Dialect::V1) = (&self.tenant, dialect) {
            params["tenant"] = tenant.as_str().into();
        }
        let id = uuid::Uuid::new_v4().to_string();
        let mut call =
            json!({"jsonrpc": "2.0", "id": id, "method": operation.method().name(dialect)});
        call["params"] = params;
        request(Method::POST, &self.url, dialect, Some(call))
    }

    fn rest(&self, operation: Operation<'_>) -> Result<Request<Body>, Error> {
        let (method, segments) = match operation {
            Operation::Send { .. } => (Method::POST, vec!["message:send".to_owned()]),
            Operation::Stream(_) => (Method::POST, vec!["message:stream".to_owned()]),
            Operation::Get(id) => (Method::GET, vec!["tasks".to_owned(), id.to_owned()]),
            Operation::Subscribe(id) => {
                (Method::POST, vec!["tasks".to_owned(), format!("{id}:subscribe")])
            }
            Operation::Cancel(id) => {
                (Method::POST, vec!["tasks".to_owned(), format!("{id}:cancel")])
            }
        };
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| Error::NoInterface)?
            .pop_if_empty()
            .extend(&self.tenant)
            .extend(segments);
        let body = (method == Method::POST).then(|| Dialect::V1.params(operation));
        request(method, &url, Dialect::V1, body)
    }

    async fn read(&self, response: Response<Body>) -> Result<Answer, Error> {
        let (status, is_json_rpc) = (response.status(), self.is_json_rpc);
        if status.is_success() && sse::is_announced(response.headers()) {
            let mut results = json_events(response.into_body())
                .map(move |json| result_of(json?, is_json_rpc))
                .boxed();
            // Some servers send a refusal as the first event.
            let first = results.try_next().await?;
            return Ok(Answer::Events(futures::stream::iter(first.map(Ok)).chain(results).boxed()));
        }
        let body = response.into_body().bytes(MAX_MESSAGE).await?;
        match serde_json::from_slice::<Value>(&body) {
            // Any other status says more about what happened than its body can.
            Ok(json)
                if status.is_success()
                    || (matches!(status.as_u16(), 400 | 404)
                        && json["jsonrpc"].is_string()
                        && json["error"].is_object()) =>
            {
                result_of(json, is_json_rpc).map(Answer::Whole)
            }
            Err(error) if status.is_success() => {
                Err(Error::bad_answer(format!("it is not JSON: {error}")))
            }
            _ => Err(status_error(status, &body)),
        }
    }
}

fn request(
    method: Method,
    url: &Url,
    dialect: Dialect,
    body: Option<Value>,
) -> Result<Request<Body>, Error> {
    let mut request = Request::builder()
        .method(method)
        .uri(url.as_str())
        .header(header::ACCEPT, "application/json")
        .header(VERSION_HEADER, dialect.as_str());
    if let Some(headers) = request.headers_mut() {
        Turn::current().mark_trace(headers);
    }
    if body.is_some() {
        request = request.header(header::CONTENT_TYPE, "application/json");
    }
    let json = body.as_ref().map(to_json).unwrap_or_default();
    if json.len() > MAX_MESSAGE {
        return Err(too_large("the request", &format!("{MAX_MESSAGE} bytes")).into());
    }
    request.body(json.into()).map_err(|_| Error::invalid_url(url.as_str()))
}

pub(super) fn http_url(text: &str) -> Result<Url, Error> {
    urls::http_url(text).ok_or_else(|| Error::invalid_url(text))
}

fn json_events(body: Body) -> impl Stream<Item = Result<Value, Error>> {
    sse::read(body, MAX_MESSAGE).err_into().try_filter_map(async |event| {
        let data = event.data.filter(|data| !data.trim().is_empty());
        data.map(|data| serde_json::from_str(&data).map_err(Error::bad_answer)).transpose()
    })
}

fn result_of(mut json: Value, is_json_rpc: bool) -> Result<Value, Error> {
    if let Some(error) = json.get("error").filter(|error| error.is_object()) {
        let message = excerpt(text(error.get("message")));
        let code = error["code"].as_i64().unwrap_or(code::INTERNAL);
        return Err(Error::Rpc { code, message, data: error.get("data").cloned() });
    }
    match json.get_mut("result") {
        Some(result) if is_json_rpc => Ok(result.take()),
        None if is_json_rpc => Err(Error::bad_answer("it has neither a result nor an error")),
        _ => Ok(json),
    }
}

fn status_error(status: http::StatusCode, body: &[u8]) -> Error {
    Error::Status { status: status.as_u16(), text: excerpt(body) }
}
