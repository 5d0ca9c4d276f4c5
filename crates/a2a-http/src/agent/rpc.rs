//! The JSON-RPC binding, in either version.

use std::collections::BTreeMap;

use http::{Response, request::Parts};
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};

use super::{
    Agent, binding,
    fault::Fault,
    operations::{Call, Output},
};
use crate::{
    Body,
    dialect::{Method, to_json},
    error::code,
    http1::text_response,
};

/// A request's members, each still as its JSON.
struct Envelope<'a>(BTreeMap<String, &'a RawValue>);

pub(super) async fn answer(agent: &Agent, request: Parts, body: Body) -> Response<Body> {
    let body = match agent.read_body(&request.headers, body).await {
        Ok(body) => body,
        Err((status, text)) => return text_response(status, &text),
    };
    let (id, output) = match Envelope::read(&body) {
        Ok(envelope) => (to_json(&envelope.id()), carry_out(agent, envelope, request).await),
        Err(fault) => ("null".into(), Err(fault)),
    };
    let wrap = move |member: &str, json: String| {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{json}}}"#)
    };
    match output {
        Ok(output) => binding::success(output, move |result| wrap("result", result)),
        Err(fault) => {
            let json = wrap("error", fault.to_json_rpc().to_string());
            binding::failure(fault.status.unwrap_or_default(), json)
        }
    }
}

async fn carry_out(agent: &Agent, envelope: Envelope<'_>, request: Parts) -> Result<Output, Fault> {
    let is_call = envelope.text("jsonrpc").as_deref() == Some("2.0") && envelope.id().is_some();
    let name = envelope.text("method").filter(|_| is_call).ok_or_else(not_a_call)?;
    let unknown = || Fault::new(code::METHOD_NOT_FOUND, "there is no such method");
    let (dialect, method) = Method::named(&name).ok_or_else(unknown)?;
    agent.carry_out(Call { method, dialect, params: envelope.member("params"), request }).await
}

impl<'a> Envelope<'a> {
    fn read(body: &'a [u8]) -> Result<Self, Fault> {
        // What is not an object is refused at its first byte, so the rest has yet to be read.
        serde_json::from_slice(body).map(Self).map_err(|_| match serde_json::from_slice(body) {
            Ok(IgnoredAny) => not_a_call(),
            Err(error) => Fault::new(code::PARSE, format!("the request is not JSON: {error}")),
        })
    }

    fn member(&self, name: &str) -> &'a str {
        self.0.get(name).map_or("null", |json| json.get())
    }

    fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.member(name)).ok()
    }

    fn id(&self) -> Option<Value> {
        let id = serde_json::from_str(self.member("id")).ok();
        id.filter(|id: &Value| id.is_string() || id.is_number())
    }
}

fn not_a_call() -> Fault {
    Fault::new(code::INVALID_REQUEST, "send one JSON-RPC 2.0 request, with an id and a method")
}
