//! What a client does with a server's own requests and notifications.

use std::sync::Arc;

use futures::future::BoxFuture;
use meshling_carrier::excerpt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    Elicitor, Error, Object,
    elicitation::{self, ELICIT},
    endpoint::{Handler, Request},
    message::{Answer, Message, PING, RpcError, TOOLS_CHANGED},
};

const MAX_INPUT_REQUESTS: usize = 64;

pub(super) struct ClientHandler {
    elicitor: Option<Elicitor>,
    /// Dropped when the session ends, which its watchers see.
    tools_changed: Mutex<Option<watch::Sender<()>>>,
    tool_watcher: watch::Receiver<()>,
}

impl ClientHandler {
    pub(super) fn new(elicitor: Option<Elicitor>) -> Self {
        let (tools_changed, tool_watcher) = watch::channel(());
        Self { elicitor, tools_changed: Some(tools_changed).into(), tool_watcher }
    }

    pub(super) fn capabilities(&self) -> Value {
        if self.elicitor.is_some() { json!({"elicitation": {"form": {}}}) } else { json!({}) }
    }

    pub(super) fn watch_tools(&self) -> watch::Receiver<()> {
        let mut changes = self.tool_watcher.clone();
        changes.mark_unchanged();
        changes
    }

    pub(super) fn end(&self) {
        self.tools_changed.lock().take();
    }

    /// A modern server puts its requests in a result, and wants the answers under the same keys.
    pub(super) async fn answer_all(&self, requests: &Object) -> Result<Object, Error> {
        if requests.members().count() > MAX_INPUT_REQUESTS {
            let limit = format!("it asks over the limit of {MAX_INPUT_REQUESTS} questions at once");
            return Err(Error::BadAnswer(limit));
        }
        let mut answers = Object::new();
        for (key, request) in requests.members() {
            let request = request.to_object().unwrap_or_default();
            let method: String = request.read("method").unwrap_or_default();
            let answer =
                self.answer_one(&method, &request.object("params").unwrap_or_default()).await;
            let not_offered = |_| {
                Error::BadAnswer(format!(
                    "it asks for {:?}, which we do not offer",
                    excerpt(&method)
                ))
            };
            answers.set(&key, answer.map_err(not_offered)?);
        }
        Ok(answers)
    }

    async fn answer_one(&self, method: &str, params: &Object) -> Answer {
        match method {
            PING => Ok(Object::new()),
            // Some servers ask without looking at our capabilities, and fail on an error.
            "roots/list" => Ok(Object::new().with("roots", json!([]))),
            ELICIT => Ok(elicitation::answer(self.elicitor.as_ref(), params).await),
            _ => Err(RpcError::method_not_found(method)),
        }
    }
}

impl Handler for ClientHandler {
    fn answer(self: Arc<Self>, request: Request) -> BoxFuture<'static, Answer> {
        Box::pin(async move { self.answer_one(&request.method, &request.params).await })
    }

    fn notified(&self, notification: &Message) {
        if notification.method() == Some(TOOLS_CHANGED)
            && let Some(changed) = &*self.tools_changed.lock()
        {
            changed.send_replace(());
        }
    }
}
