//! What a client does with a server's own requests and notifications.

use std::sync::Arc;

use futures::future::BoxFuture;
use meshling_carrier::excerpt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{broadcast, watch};

use super::{Questions, subscriptions::Subscriptions};
use crate::{
    Error, List, Object, Origin,
    endpoint::{Handler, Request},
    handlers::ClientSide,
    message::{Answer, Message, PING, RESOURCE_UPDATED, VISIT_FINISHED},
};

pub(crate) const MAX_INPUT_REQUESTS: usize = 64;

pub(super) struct ClientHandler {
    pub(super) side: Arc<ClientSide>,
    pub(super) questions: Arc<Questions>,
    pub(super) subscriptions: Subscriptions,
    pub(super) finished_visits: broadcast::Sender<Value>,
    /// For each of [`List::ANNOUNCED`]. Dropped when the session ends, which their watchers see.
    changed: Mutex<Option<[watch::Sender<()>; 3]>>,
    watchers: [watch::Receiver<()>; 3],
}

impl ClientHandler {
    pub(super) fn new(side: Arc<ClientSide>) -> Self {
        let changed = List::ANNOUNCED.map(|_| watch::Sender::new(()));
        let watchers = changed.each_ref().map(watch::Sender::subscribe);
        Self {
            side,
            questions: Arc::default(),
            subscriptions: Subscriptions::default(),
            finished_visits: broadcast::Sender::new(MAX_INPUT_REQUESTS),
            changed: Some(changed).into(),
            watchers,
        }
    }

    pub(super) fn watch(&self, list: List) -> watch::Receiver<()> {
        let mut changes = self.watchers[position_of(list.notice()).unwrap_or_default()].clone();
        changes.mark_unchanged();
        changes
    }

    /// For when notices may have been missed.
    pub(super) fn mark_all_changed(&self) {
        self.changed.lock().iter().flatten().for_each(|changed| changed.send_replace(()));
    }

    pub(super) fn end(&self) {
        self.changed.lock().take();
        self.subscriptions.end();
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
            let answer = self.answer_one(&method, request.object("params").unwrap_or_default());
            let answer = answer.await.map_err(|error| Error::Unanswered {
                method: excerpt(&method),
                reason: error.message(),
            })?;
            answers.set(&key, answer);
        }
        Ok(answers)
    }

    async fn answer_one(&self, method: &str, params: Object) -> Answer {
        if method == PING {
            Ok(Object::new())
        } else {
            self.questions.answer(&self.side, method, params).await
        }
    }
}

pub(super) fn position_of(notice: &str) -> Option<usize> {
    List::ANNOUNCED.iter().position(|list| list.notice() == notice)
}

impl Handler for ClientHandler {
    fn answer(self: Arc<Self>, request: Request) -> BoxFuture<'static, Answer> {
        Box::pin(async move { self.answer_one(&request.method, request.params).await })
    }

    fn notified<'a>(
        &'a self,
        notification: &'a Message,
        cause: Option<Origin>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let method = notification.method().unwrap_or_default();
            if method == VISIT_FINISHED {
                let id = notification.params().and_then(|params| params.read("elicitationId"));
                self.finished_visits.send(id.unwrap_or_default()).ok();
            }
            if let Some(position) = position_of(method) {
                self.changed.lock().iter().for_each(|changed| changed[position].send_replace(()));
            } else if method == RESOURCE_UPDATED {
                let uri = notification.params().and_then(|params| params.read::<String>("uri"));
                uri.inspect(|uri| self.subscriptions.report(uri));
            } else if let Some(cause) = cause {
                cause.tell(notification).await;
            } else {
                self.side.tell(notification, None).await;
            }
        })
    }
}
