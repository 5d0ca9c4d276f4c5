//! A session's subscriptions to resources. A server has one for each URI, however many callers
//! share it, and each caller hears only of the URI that it asked for.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use meshling_runtime::time::timeout;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::broadcast;

use super::{Session, handler::ClientHandler, listen};
use crate::{
    Error, Object,
    endpoint::{Endpoint, Tracker},
    message::{RESOURCE_FILTER, SUBSCRIBE, UNSUBSCRIBE},
};

const UNREAD_UPDATES: usize = 64;
const UNSUBSCRIBE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Subscriptions {
    by_uri: Mutex<HashMap<String, broadcast::Sender<String>>>,
    /// Keeps an unsubscription from overtaking the next subscription.
    turn: tokio::sync::Mutex<()>,
}

impl Subscriptions {
    /// An update may name a part of the resource that was subscribed to.
    pub(super) fn report(&self, updated: &str) {
        for (uri, subscribers) in &*self.by_uri.lock() {
            let is_part = |rest: &str| {
                rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '?', '#'])
            };
            if updated.strip_prefix(uri).is_some_and(is_part) {
                subscribers.send(updated.into()).ok();
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_uri.lock().is_empty()
    }

    pub(super) fn end(&self) {
        self.by_uri.lock().clear();
    }
}

/// Keeps a subscription in the table until it is dropped.
struct Entry {
    handler: Arc<ClientHandler>,
    uri: String,
    subscribers: broadcast::Sender<String>,
}

impl Session {
    /// Gives the URI of each update, until the session or the server ends the subscription.
    pub(crate) async fn subscribe(
        &self,
        uri: &str,
        tracker: &Arc<Tracker>,
    ) -> Result<broadcast::Receiver<String>, Error> {
        let connection = &self.0.connection;
        let subscriptions = &connection.handler.subscriptions;
        let _turn = subscriptions.turn.lock().await;
        if let Some(subscribers) = subscriptions.by_uri.lock().get(uri) {
            return Ok(subscribers.subscribe());
        }
        let (subscribers, updates) = broadcast::channel(UNREAD_UPDATES);
        // First, since an update may come right behind the answer.
        subscriptions.by_uri.lock().insert(uri.into(), subscribers.clone());
        let entry = Entry { handler: connection.handler.clone(), uri: uri.into(), subscribers };
        let endpoint = connection.endpoint.clone();
        if self.is_modern() {
            let filter = Object::new().with(RESOURCE_FILTER, json!([uri]));
            let opened = listen::open(endpoint, filter).await;
            let (accepted, listening) = opened.map_err(|error| self.failed(error))?;
            if accepted.read::<Vec<String>>(RESOURCE_FILTER).is_none_or(|uris| uris.is_empty()) {
                return Err(Error::BadAnswer("it did not accept the subscription".into()));
            }
            connection.spawn(entry.keep(listening, None));
        } else {
            self.request(SUBSCRIBE, Object::new().with("uri", json!(uri)), tracker).await?;
            connection.spawn(entry.keep(pending().boxed(), Some(endpoint)));
        }
        Ok(updates)
    }
}

impl Entry {
    /// Until its last subscriber has gone. An older server is then told so on `endpoint`.
    async fn keep(self, mut listening: BoxFuture<'static, ()>, endpoint: Option<Arc<Endpoint>>) {
        let handler = self.handler.clone();
        let _turn = loop {
            tokio::select! {
                () = self.subscribers.closed() => {}
                () = &mut listening => return,
            }
            let turn = handler.subscriptions.turn.lock().await;
            if self.subscribers.receiver_count() == 0 {
                break turn;
            }
        };
        let params = Object::new().with("uri", json!(self.uri));
        drop(self);
        if let Some(endpoint) = endpoint {
            let tracker = Tracker::new(Duration::ZERO, None);
            let request = endpoint.request(&endpoint.sender, UNSUBSCRIBE, params, &tracker);
            timeout(UNSUBSCRIBE_LIMIT, request).await.ok();
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.handler.subscriptions.by_uri.lock().remove(&self.uri);
    }
}
