//! One JSON-RPC request to an agent, in either version.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use http::{Request, Response, StatusCode, header, request::Parts};
use meshling_carrier::sse;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};
use tokio::time::timeout;

use super::tasks::{Accepted, Found, Tasks};
use crate::{
    Body, Dialect, Event, MAX_MESSAGE, Message, Task,
    dialect::{Method, VERSION_HEADER, to_json},
    error::code,
    http1::{json_response, text_response},
};

/// A caller that will not wait still gets an answer that is this quick, and so need not poll for it.
const HEAD_START: Duration = Duration::from_millis(10);

/// A JSON-RPC error.
#[derive(Serialize)]
pub(super) struct Refusal {
    code: i64,
    message: String,
}

impl Refusal {
    pub(super) fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

/// The JSON of each result.
enum Outcome {
    Whole(String),
    Stream(BoxStream<'static, String>),
}

/// A request's members, each still as its JSON.
struct Call<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Call<'a> {
    fn read(body: &'a [u8]) -> Result<Self, Refusal> {
        // What is not an object is refused at its first byte, so the rest has yet to be read.
        serde_json::from_slice(body).map(Self).map_err(|_| match serde_json::from_slice(body) {
            Ok(IgnoredAny) => not_a_call(),
            Err(error) => Refusal::new(code::PARSE, format!("the request is not JSON: {error}")),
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

    fn params<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_str(self.member("params"))
            .map_err(|error| Refusal::new(code::INVALID_PARAMS, format!("invalid params: {error}")))
    }
}

#[derive(Deserialize)]
struct SendParams {
    message: Message,
    configuration: Option<Configuration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    blocking: Option<bool>,
    return_immediately: Option<bool>,
    history_length: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskParams {
    id: String,
    history_length: Option<usize>,
}

pub(super) async fn answer(tasks: Arc<Tasks>, request: Request<Body>) -> Response<Body> {
    let (request, body) = request.into_parts();
    // A page on another site can post any other type without the browser asking first.
    let media_type =
        request.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let essence = media_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    if !essence.trim().to_ascii_lowercase().ends_with("json") {
        return text_response(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Send Content-Type: application/json",
        );
    }
    let body = match body.received(MAX_MESSAGE).await {
        Ok(body) => body,
        Err((status, error)) => return text_response(status, &error.to_string()),
    };
    let (id, outcome) = match Call::read(&body) {
        Ok(call) => (to_json(&call.id()), carry_out(&tasks, call, request).await),
        Err(refusal) => ("null".into(), Err(refusal)),
    };
    let envelope = move |member: &str, json: String| {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{json}}}"#)
    };
    match outcome {
        Ok(Outcome::Whole(result)) => json_response(envelope("result", result)),
        Ok(Outcome::Stream(results)) => sse::respond(results.map(move |result| {
            // The agent's tasks stop with its last handle, and this stream is one.
            let _held = &tasks;
            envelope("result", result)
        })),
        Err(refusal) => json_response(envelope("error", to_json(&refusal))),
    }
}

async fn carry_out(tasks: &Tasks, call: Call<'_>, request: Parts) -> Result<Outcome, Refusal> {
    let (dialect, method) = identify(&call, &request)?;
    let follow = |events: BoxStream<'static, Event>| {
        Outcome::Stream(events.map(move |event| dialect.event(&event)).boxed())
    };
    Ok(match method {
        Method::Send | Method::Stream => {
            let SendParams { message, configuration } = call.params()?;
            if message.parts.is_empty() {
                return Err(Refusal::new(code::INVALID_PARAMS, "the message has no parts"));
            }
            let Accepted { running, go } = tasks.accept(message, request).await?;
            if method == Method::Stream {
                return Ok(follow(running.follow().boxed()));
            }
            drop(go);
            let wishes = configuration.unwrap_or_default();
            let is_hasty =
                wishes.blocking == Some(false) || wishes.return_immediately == Some(true);
            let task = if is_hasty {
                timeout(HEAD_START, running.settled()).await.unwrap_or_else(|_| running.snapshot())
            } else {
                running.settled().await
            };
            Outcome::Whole(dialect.event(&Event::Task(with_history(task, wishes.history_length))))
        }
        Method::Get => {
            let TaskParams { id, history_length } = call.params()?;
            let task = match tasks.find(&id, &request).await? {
                Found::Running(running) => running.snapshot(),
                Found::Stored(stored) => stored.task,
            };
            Outcome::Whole(dialect.task(&with_history(task, history_length)))
        }
        Method::Cancel => Outcome::Whole(
            dialect.task(&tasks.cancel(&call.params::<TaskParams>()?.id, &request).await?),
        ),
        Method::Subscribe => match tasks.find(&call.params::<TaskParams>()?.id, &request).await? {
            Found::Running(running) => follow(running.follow().boxed()),
            Found::Stored(stored) if stored.task.status.state.is_terminal() => {
                return Err(Refusal::new(code::UNSUPPORTED_OPERATION, "the task has ended"));
            }
            Found::Stored(stored) => follow(stream::iter([Event::Task(stored.task)]).boxed()),
        },
    })
}

fn identify(call: &Call<'_>, request: &Parts) -> Result<(Dialect, Method), Refusal> {
    let is_call = call.text("jsonrpc").as_deref() == Some("2.0") && call.id().is_some();
    let name = &*call.text("method").filter(|_| is_call).ok_or_else(not_a_call)?;
    let version =
        request.headers.get(VERSION_HEADER).map(|value| value.as_bytes()).unwrap_or_default();
    if !(version.is_empty() || version.starts_with(b"0.3") || version.starts_with(b"1.")) {
        return Err(Refusal::new(code::VERSION_NOT_SUPPORTED, "this agent speaks A2A 1.0 and 0.3"));
    }
    Method::named(name).ok_or_else(|| match name {
        _ if name.contains("ushNotificationConfig") => {
            Refusal::new(code::NO_PUSH, "this agent sends no push notifications")
        }
        "ListTasks" | "GetExtendedAgentCard" | "agent/getAuthenticatedExtendedCard" => {
            Refusal::new(code::UNSUPPORTED_OPERATION, "this agent does not offer that")
        }
        _ => Refusal::new(code::METHOD_NOT_FOUND, "there is no such method"),
    })
}

fn not_a_call() -> Refusal {
    Refusal::new(code::INVALID_REQUEST, "send one JSON-RPC 2.0 request, with an id and a method")
}

fn with_history(mut task: Task, length: Option<usize>) -> Task {
    task.history.drain(..task.history.len().saturating_sub(length.unwrap_or(usize::MAX)));
    task
}
