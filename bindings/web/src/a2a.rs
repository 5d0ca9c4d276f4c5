//! The A2A client.

use futures::TryStreamExt;
use js_sys::Promise;
use meshling::a2a::{self, Client, Event, Message, Part, Reply, Role, TaskState};
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{
    error::{Result, failed},
    operation::{Cancel, Stream, run},
    values::{Milliseconds, from_json},
};

#[wasm_bindgen]
pub struct AgentClient(Client);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    timeout_ms: Option<Milliseconds>,
    wait_limit_ms: Option<Milliseconds>,
}

impl AgentClient {
    pub(crate) fn new(mut client: Client, options: &str) -> Result<Self> {
        let options: Options = from_json(options)?;
        if let Some(Milliseconds(limit)) = options.timeout_ms {
            client = client.with_timeout(limit);
        }
        if let Some(Milliseconds(limit)) = options.wait_limit_ms {
            client = client.with_wait_limit(limit);
        }
        Ok(Self(client))
    }

    fn ask<T: Into<JsValue>>(
        &self,
        cancel: Cancel,
        ask: impl AsyncFnOnce(Client) -> std::result::Result<T, a2a::Error> + 'static,
    ) -> Promise {
        let client = self.0.clone();
        run(cancel, async { ask(client).await.map_err(failed) })
    }
}

#[wasm_bindgen]
impl AgentClient {
    pub fn card(&self, cancel: Cancel) -> Promise {
        self.ask(cancel, async |client| Ok(client.card().await?.to_json()))
    }

    pub fn send(&self, message: &str, cancel: Cancel) -> Result<Promise> {
        let message = users_message(message)?;
        Ok(self.ask(cancel, async |client| client.send(message).await.map(describe_reply)))
    }

    pub fn start(&self, message: &str, cancel: Cancel) -> Result<Promise> {
        let message = users_message(message)?;
        Ok(self.ask(cancel, async |client| client.start(message).await.map(describe_reply)))
    }

    pub fn stream(&self, message: &str, cancel: Cancel) -> Result<Promise> {
        let message = users_message(message)?;
        Ok(self.ask(cancel, async |client| client.stream(message).await.map(events)))
    }

    pub fn subscribe(&self, task_id: String, cancel: Cancel) -> Promise {
        self.ask(cancel, async move |client| client.subscribe(&task_id).await.map(events))
    }

    pub fn get(&self, task_id: String, cancel: Cancel) -> Promise {
        self.ask(cancel, async move |client| client.get(&task_id).await.map(describe_task))
    }

    pub fn wait(&self, task_id: String, cancel: Cancel) -> Promise {
        self.ask(cancel, async move |client| client.wait(&task_id).await.map(describe_task))
    }

    pub fn cancel(&self, task_id: String, cancel: Cancel) -> Promise {
        self.ask(cancel, async move |client| client.cancel(&task_id).await.map(describe_task))
    }
}

fn users_message(json: &str) -> Result<Message> {
    let mut message: Message = from_json(json)?;
    message.role = Role::User;
    if message.message_id.is_empty() {
        message.message_id = Message::from("").message_id;
    }
    Ok(message)
}

fn describe_task(task: a2a::Task) -> String {
    describe_reply(Reply::Task(task))
}

fn describe_reply(reply: Reply) -> String {
    let next = reply.follow_up("");
    let mut described = json!(reply);
    described["text"] = reply.text().into();
    described["parts"] = json!(reply.parts().collect::<Vec<_>>());
    described["state"] = reply.state().as_str().into();
    described["followUp"] = json!({"contextId": next.context_id, "taskId": next.task_id});
    described.to_string()
}

fn events(events: a2a::Events) -> Stream {
    Stream::new(events.map_ok(|event| describe_event(&event).to_string()).map_err(failed))
}

fn describe_event(event: &Event) -> Value {
    let parts: Vec<&Part> = match event {
        Event::Message(message) => message.parts.iter().collect(),
        Event::Task(task) => task.artifacts.iter().flat_map(|artifact| &artifact.parts).collect(),
        Event::ArtifactUpdate(update) => update.artifact.parts.iter().collect(),
        _ => Vec::new(),
    };
    let mut described = json!(event);
    described["text"] = parts.into_iter().filter_map(Part::text).collect::<String>().into();
    described["state"] = event.state().map(TaskState::as_str).into();
    described["taskId"] = event.task_id().into();
    described
}
