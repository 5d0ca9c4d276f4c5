//! Sending a message, with or without a stream.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use meshling_runtime::time::timeout;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Call, Output, webhooks::webhook};
use crate::{
    Agent, Event, Message, PushConfig, Task,
    agent::{fault::Fault, tasks::Submission},
    dialect::Method,
    drain::Drain,
    error::code,
    listing::or_its_text,
};

/// A caller that will not wait still gets an answer that is this quick, and so need not poll for it.
/// A stream's first event is kept back as long, in case the answer is a plain message.
const HEAD_START: Duration = Duration::from_millis(10);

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

impl Agent {
    pub(super) async fn take_message(&self, call: Call<'_>) -> Result<Output, Fault> {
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
}
