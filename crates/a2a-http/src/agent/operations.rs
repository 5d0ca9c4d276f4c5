//! What an agent does for each method, whichever binding the request came by.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream, stream::BoxStream};
use http::{HeaderMap, StatusCode, request::Parts};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{Agent, fault::Fault, requester, tasks::Submission};
use crate::{
    Dialect, Event, Message, PushConfig, Task,
    dialect::{Method, VERSION_HEADER},
    drain::Drain,
    error::code,
    listing::or_its_text,
    store::{Entry, Webhook},
};

/// A caller that will not wait still gets an answer that is this quick, and so need not poll for it.
/// A stream's first event is kept back as long, in case the answer is a plain message.
const HEAD_START: Duration = Duration::from_millis(10);

/// A request, with its binding's wrapping taken off.
pub(super) struct Call<'a> {
    pub(super) method: Method,
    pub(super) dialect: Dialect,
    /// As JSON.
    pub(super) params: &'a str,
    pub(super) request: Parts,
}

/// The JSON of each result.
pub(super) enum Output {
    Whole(String),
    /// A stream that had ended before anything was sent.
    Events(Vec<String>),
    Stream(BoxStream<'static, String>),
}

#[derive(Deserialize)]
struct SendParams {
    message: Message,
    configuration: Option<Configuration>,
    metadata: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    blocking: Option<bool>,
    #[serde(alias = "return_immediately")]
    return_immediately: Option<bool>,
    #[serde(alias = "history_length", deserialize_with = "or_its_text")]
    history_length: Option<usize>,
    #[serde(alias = "task_push_notification_config", alias = "pushNotificationConfig")]
    task_push_notification_config: Option<PushConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskParams {
    id: String,
    #[serde(default, alias = "history_length", deserialize_with = "or_its_text")]
    history_length: Option<usize>,
}

impl Agent {
    pub(super) async fn carry_out(&self, call: Call<'_>) -> Result<Output, Fault> {
        self.check_version(&call)?;
        let (tasks, dialect) = (self.tasks(), call.dialect);
        let caller = requester(&call.request);
        let whole = match call.method {
            Method::Send | Method::Stream => return self.take_message(call).await,
            Method::Subscribe => {
                let mut events = tasks.follow(&call.params::<TaskParams>()?.id, caller).await?;
                let first = events.next().await;
                // In 0.3 a stream ends where the task needs its caller.
                let state = first.as_ref().and_then(Event::state).unwrap_or_default();
                let rest =
                    if dialect == Dialect::V0_3 && state.is_settled() { 0 } else { usize::MAX };
                let events = stream::iter(first).chain(events.take(rest)).boxed();
                return Ok(self.stream(events, dialect, call.request.extensions.get().cloned()));
            }
            Method::Get => {
                let TaskParams { id, history_length } = call.params()?;
                dialect.task(&tasks.get(&id, caller).await?.with_history(history_length))
            }
            Method::Cancel => {
                dialect.task(&tasks.cancel(&call.params::<TaskParams>()?.id, caller).await?)
            }
            Method::List => {
                tasks.list(call.params::<Option<_>>()?.unwrap_or_default(), caller, dialect).await?
            }
            Method::ExtendedCard => {
                let card = self.cards.extended(&call.request.headers, dialect, &tasks.settings)?;
                let unknown =
                    Fault::unsupported("the extended card is for callers that the agent knows");
                caller.ok_or(unknown.with_status(StatusCode::UNAUTHORIZED))?;
                card.to_json()
            }
            Method::SetPushConfig
            | Method::GetPushConfig
            | Method::ListPushConfigs
            | Method::DeletePushConfig => self.manage_webhooks(&call).await?.to_string(),
        };
        Ok(Output::Whole(whole))
    }

    /// The extensions that the card declares and that `headers` ask for.
    pub(super) fn active_extensions(&self, headers: &HeaderMap) -> Vec<String> {
        let asked = [Dialect::V1, Dialect::V0_3]
            .map(|dialect| headers.get_all(dialect.extensions_header()));
        let is_asked = |uri: &String| {
            let lists = asked.iter().flatten().filter_map(|value| value.to_str().ok());
            lists.flat_map(|list| list.split(',')).any(|asked| asked.trim() == uri)
        };
        self.cards.extensions.iter().map(|declared| declared.uri.clone()).filter(is_asked).collect()
    }

    fn check_version(&self, call: &Call<'_>) -> Result<(), Fault> {
        let header = call.request.headers.get(VERSION_HEADER);
        let version = header.map(|value| value.as_bytes()).unwrap_or_default();
        let is_old = call.dialect == Dialect::V0_3 || version.starts_with(b"0.3");
        let is_known =
            version.is_empty() || version.starts_with(b"0.3") || version.starts_with(b"1.");
        match self.cards.speaks_v0_3 {
            true if !is_known => Err("this agent speaks A2A 1.0 and 0.3"),
            false if !is_known || is_old => Err("this agent speaks A2A 1.0"),
            _ => Ok(()),
        }
        .map_err(|message| Fault::new(code::VERSION_NOT_SUPPORTED, message))
    }

    async fn take_message(&self, call: Call<'_>) -> Result<Output, Fault> {
        let SendParams { message, configuration, metadata } = call.params()?;
        let Call { method, dialect, request, .. } = call;
        let configuration = configuration.unwrap_or_default();
        let active_extensions = self.active_extensions(&request.headers);
        self.check_message(&message, &active_extensions)?;

        let is_new = message.task_id.as_deref().is_none_or(str::is_empty);
        let webhook =
            configuration.task_push_notification_config.map(|config| webhook(config, dialect));
        let server = request.extensions.get::<Drain>().cloned();
        let submission = Submission { message, request, metadata, active_extensions, webhook };
        let tasks = self.tasks();
        let follows = |running: &_| (method == Method::Stream).then(|| tasks.follow_run(running));
        let (running, events) =
            tasks.accept(submission, |running| (running.clone(), follows(running))).await?;
        let as_message = |task: &Task| {
            let message = task.status.message.clone().filter(|_| is_new && running.is_message())?;
            Some(Event::Message(Message { task_id: None, ..message }))
        };

        let Some(mut events) = events else {
            let waits = configuration.blocking != Some(false)
                && configuration.return_immediately != Some(true);
            let task = if waits {
                self.unless_closed(tasks.settled(&running), server).await.transpose()?
            } else {
                timeout(HEAD_START, running.ended()).await.ok();
                None
            };
            let task =
                task.unwrap_or_else(|| running.shown()).with_history(configuration.history_length);
            return Ok(Output::Whole(
                dialect.event(&as_message(&task).unwrap_or(Event::Task(task))),
            ));
        };

        let mut early = Vec::from_iter(events.next().await);
        if let Some(Event::Task(task)) = early.pop() {
            early.push(Event::Task(task.with_history(configuration.history_length)));
        }
        early.extend(timeout(HEAD_START, events.next()).await.ok().flatten());
        if running.is_message()
            && let Some(message) = as_message(&running.shown())
        {
            return Ok(Output::Events(vec![dialect.event(&message)]));
        }
        // A quick answer goes in one piece, with its length.
        while let Some(next) = events.next().now_or_never() {
            match next {
                Some(event) => early.push(event),
                None => {
                    return Ok(Output::Events(
                        early.iter().map(|event| dialect.event(event)).collect(),
                    ));
                }
            }
        }
        Ok(self.stream(stream::iter(early).chain(events).boxed(), dialect, server))
    }

    fn check_message(&self, message: &Message, active_extensions: &[String]) -> Result<(), Fault> {
        if message.parts.is_empty() {
            return Err(Fault::invalid("the message has no parts"));
        }
        let mut required = self.cards.extensions.iter().filter(|declared| declared.required);
        if let Some(missing) = required.find(|declared| !active_extensions.contains(&declared.uri))
        {
            let message = format!("this agent needs the extension {}", missing.uri);
            return Err(Fault::new(code::EXTENSION_REQUIRED, message));
        }
        let mut media_types = message.parts.iter().filter_map(|part| part.media_type.as_deref());
        if !media_types.all(|media_type| self.cards.accepts(media_type)) {
            let message = "a part has a media type that the agent's card does not list";
            return Err(Fault::new(code::CONTENT_TYPE_NOT_SUPPORTED, message));
        }
        Ok(())
    }

    /// It ends when the agent or its server has closed, so that its reader turns to another replica.
    fn stream(
        &self,
        events: BoxStream<'static, Event>,
        dialect: Dialect,
        server: Option<Drain>,
    ) -> Output {
        // The agent's tasks stop with its last handle, and this stream is one.
        let agent = self.clone();
        let events =
            stream::unfold((agent, events, server), async |(agent, mut events, server)| {
                let event = agent.unless_closed(events.next(), server.clone()).await??;
                Some((event, (agent, events, server)))
            });
        Output::Stream(events.map(move |event| dialect.event(&event)).boxed())
    }

    async fn unless_closed<T>(
        &self,
        work: impl Future<Output = T>,
        server: Option<Drain>,
    ) -> Option<T> {
        let server_closed = async {
            match &server {
                Some(server) => server.ended().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = server_closed => None,
            () = self.tasks().drained.cancelled() => None,
        }
    }

    async fn manage_webhooks(&self, call: &Call<'_>) -> Result<Value, Fault> {
        let (tasks, dialect, caller) = (self.tasks(), call.dialect, requester(&call.request));
        tasks.push()?;
        let params: Value = call.params()?;
        let member = |names: &[&str]| names.iter().find_map(|name| params[name].as_str());
        let (task_id, id) = match dialect {
            Dialect::V1 => (member(&["taskId", "task_id"]), member(&["id"])),
            Dialect::V0_3 => (member(&["taskId", "id"]), member(&["pushNotificationConfigId"])),
        };
        let task_id =
            task_id.ok_or_else(|| Fault::invalid("invalid params: the task's ID is missing"))?;
        let spelled = |config: &PushConfig| dialect.task_push_config(task_id, config);

        Ok(match call.method {
            Method::SetPushConfig => {
                let webhook =
                    webhook(PushConfig::of_task(&params).map_err(invalid_params)?, dialect);
                let json = spelled(&webhook.config);
                tasks.change_webhooks(task_id, caller, Entry::SetWebhook(webhook)).await?;
                json
            }
            Method::DeletePushConfig => {
                let id = id
                    .ok_or_else(|| Fault::invalid("invalid params: the webhook's ID is missing"))?;
                tasks.change_webhooks(task_id, caller, Entry::DeleteWebhook(id.into())).await?;
                if dialect == Dialect::V1 { json!({}) } else { Value::Null }
            }
            Method::GetPushConfig => {
                let all = tasks.webhooks(task_id, caller).await?;
                let config = all.iter().find(|config| id.is_none_or(|id| id == config.id));
                spelled(
                    config
                        .ok_or(Fault::new(code::TASK_NOT_FOUND, "the task has no such webhook"))?,
                )
            }
            _ => {
                let configs: Value =
                    tasks.webhooks(task_id, caller).await?.iter().map(spelled).collect();
                if dialect == Dialect::V1 { json!({"configs": configs}) } else { configs }
            }
        })
    }
}

impl Call<'_> {
    fn params<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_str(self.params).map_err(invalid_params)
    }
}

fn invalid_params(error: serde_json::Error) -> Fault {
    Fault::invalid(format!("invalid params: {error}"))
}

/// One with no ID is named after its URL, so that sending it with each message makes only one.
fn webhook(mut config: PushConfig, dialect: Dialect) -> Webhook {
    if config.id.is_empty() {
        config.id = crate::rewrite::digest(&config.url);
    }
    Webhook { config, is_v0_3: dialect == Dialect::V0_3, is_owed: false }
}
