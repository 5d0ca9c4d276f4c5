//! The interface that a client has picked from a card, and one exchange on it.

use http::{Method, Request, Response, header};
use meshling_carrier::{HeadTimeout, Replica, Routing, Turn, retry::Harmless, sse, urls};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::{
    ChooseInterface, Client,
    discovery::interface_url,
    operation::Operation,
    response::{Answer, asks_for_a_final_slash, read},
};
use crate::{
    AgentCard, Body, Dialect, Error,
    card::{HTTP_JSON, JSON_RPC},
    dialect::{VERSION_HEADER, to_json},
    error::code,
    http1::too_large,
};

pub(super) struct Endpoint {
    card: AgentCard,
    /// The URL that the card was looked for under.
    agent_url: Url,
    url: Url,
    is_json_rpc: bool,
    may_change_dialect: bool,
    tenant: Option<String>,
    /// What the card claims, until the agent shows otherwise.
    dialect: Mutex<Dialect>,
}

impl Endpoint {
    pub(super) fn choose(
        card: AgentCard,
        agent_url: Url,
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
        Ok(Self {
            card,
            url: interface_url(&agent_url, &best.url)?,
            agent_url,
            is_json_rpc: best.binding == JSON_RPC,
            may_change_dialect: choose.is_none(),
            tenant: best.tenant,
            dialect: Mutex::new(best.dialect),
        })
    }

    pub(super) fn card(&self) -> &AgentCard {
        &self.card
    }

    /// Whether `error` says that the agent, against its card, does not stream and has done nothing.
    pub(super) fn has_refused_to_stream(&self, error: &Error) -> bool {
        match error {
            Error::Rpc { code: code::UNSUPPORTED_OPERATION, .. } => true,
            Error::Rpc { code: code::METHOD_NOT_FOUND, .. } => self.may_change_dialect,
            Error::Status { status: 405 | 406, .. } => true,
            Error::Status { status: 400 | 404, .. } => !self.is_json_rpc,
            _ => false,
        }
    }

    /// Cards often claim the wrong version. A method that was not found has not run, so the
    /// other dialect gets one try, and is kept if the agent understands it.
    ///
    /// `replica` is set to the one that answered, if the carrier says.
    pub(super) async fn ask(
        &self,
        client: &Client,
        operation: Operation<'_>,
        routing: Option<Routing>,
        replica: &mut Option<Replica>,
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
        let first = self.exchange(client, operation, dialect, routing.clone(), replica).await;
        if !is_foreign(&first) {
            return first;
        }
        let second =
            Box::pin(self.exchange(client, operation, dialect.other(), routing, replica)).await;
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
        client: &Client,
        operation: Operation<'_>,
        dialect: Dialect,
        routing: Option<Routing>,
        replica: &mut Option<Replica>,
    ) -> Result<Answer, Error> {
        let mut response = self.send(client, operation, dialect, routing.clone(), false).await?;
        if self.is_json_rpc && asks_for_a_final_slash(&self.url, &response) {
            response = Box::pin(self.send(client, operation, dialect, routing, true)).await?;
        }
        *replica = response.extensions_mut().remove();
        read(response, self.is_json_rpc, client.size_limit).await
    }

    async fn send(
        &self,
        client: &Client,
        operation: Operation<'_>,
        dialect: Dialect,
        routing: Option<Routing>,
        adds_slash: bool,
    ) -> Result<Response<Body>, Error> {
        let (method, mut url, body) = if self.is_json_rpc {
            self.json_rpc(operation, dialect)
        } else {
            self.rest(operation)?
        };
        if adds_slash {
            url.set_path(&format!("{}/", url.path()));
        }
        let mut request = client.request(&self.agent_url, method, &url, dialect, body)?;
        match operation {
            Operation::Stream { .. } | Operation::Subscribe(_) => {
                request.headers_mut().insert(header::ACCEPT, sse::MEDIA_TYPE);
            }
            Operation::Send { .. } => {}
            _ if operation.only_reads() => drop(request.extensions_mut().insert(Harmless)),
            _ => {}
        }
        request.extensions_mut().insert(HeadTimeout(client.timeout));
        if let Some(routing) = routing {
            request.extensions_mut().insert(routing);
        }
        Ok(client.carrier.send(request).await?)
    }

    fn json_rpc(&self, operation: Operation<'_>, dialect: Dialect) -> (Method, Url, Option<Value>) {
        let mut params = operation.params(dialect);
        if let (Some(tenant), Dialect::V1) = (&self.tenant, dialect) {
            params["tenant"] = tenant.as_str().into();
        }
        let id = crate::new_id();
        let mut call =
            json!({"jsonrpc": "2.0", "id": id, "method": operation.method().name(dialect)});
        call["params"] = params;
        (Method::POST, self.url.clone(), Some(call))
    }

    fn rest(&self, operation: Operation<'_>) -> Result<(Method, Url, Option<Value>), Error> {
        let (method, segments) = operation.route();
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| Error::NoInterface)?
            .pop_if_empty()
            .extend(&self.tenant)
            .extend(segments);
        let params = operation.params(Dialect::V1);
        if let (Operation::List(_), Value::Object(query)) = (operation, &params) {
            for (name, value) in query {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                url.query_pairs_mut().append_pair(name, &text);
            }
        }
        let body = (method == Method::POST).then_some(params);
        Ok((method, url, body))
    }
}

impl Client {
    /// The client's own headers go only to the origin of `agent_url`, wherever a card points.
    pub(super) fn request(
        &self,
        agent_url: &Url,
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
            if !self.headers.is_empty() && url.origin() == agent_url.origin() {
                headers.extend(http::HeaderMap::clone(&self.headers));
            }
        }
        if !self.extensions.is_empty() {
            request = request.header(dialect.extensions_header(), self.extensions.join(", "));
        }
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let json = body.as_ref().map(to_json).unwrap_or_default();
        if json.len() > self.size_limit {
            return Err(too_large("the request", &format!("{} bytes", self.size_limit)).into());
        }
        request.body(json.into()).map_err(|_| Error::invalid_url(url.as_str()))
    }
}

pub(super) fn http_url(text: &str) -> Result<Url, Error> {
    urls::http_url(text).ok_or_else(|| Error::invalid_url(text))
}
