//! A client of a revision up to 2025-11-25, which is sent requests and notifications at any time.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use meshling_runtime::time::timeout;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Object, Origin, UrlQuestion,
    endpoint::{Endpoint, Tracker},
    handlers::Responder,
    message::{Answer, ELICIT, Message, RpcError},
    transport::Sender,
};

/// A client may never see a question: it need not open the stream that it waits on.
const QUESTION_LIMIT: Duration = Duration::from_mins(30);
const MAX_EARLY_NOTIFICATIONS: usize = 256;

pub(in crate::server) struct LegacyClient {
    endpoint: Weak<Endpoint>,
    /// What servers have said before the client was ready. `None` once it is.
    early: Mutex<Option<Vec<Message>>>,
    ready: CancellationToken,
}

impl LegacyClient {
    pub(super) fn new(endpoint: &Arc<Endpoint>) -> Self {
        let early = Mutex::new(Some(Vec::new()));
        Self { endpoint: Arc::downgrade(endpoint), early, ready: CancellationToken::new() }
    }

    /// For when it has finished its opening.
    pub(in crate::server) async fn mark_ready(&self) {
        let Some(early) = self.early.lock().take() else { return };
        self.ready.cancel();
        for notification in &early {
            self.notify(notification, None).await;
        }
    }

    pub(in crate::server) async fn ready(&self) {
        self.ready.cancelled().await;
    }

    /// On `route` if that is still open, and otherwise on the client's own stream.
    pub(in crate::server) async fn notify(&self, notification: &Message, route: Option<Sender>) {
        if let Some(route) = route
            && route.send(notification).await.is_ok()
        {
            return;
        }
        if let Some(endpoint) = self.endpoint.upgrade() {
            endpoint.sender.send(notification).await.ok();
        }
    }

    async fn request(&self, method: &str, params: Object) -> Result<Answer, Error> {
        self.ready().await;
        let endpoint = self.endpoint.upgrade().ok_or(Error::Closed)?;
        let tracker = Tracker::new(Duration::MAX, None);
        if let Some(route) = endpoint.route_of_call() {
            match endpoint.request(&route, method, params.clone(), &tracker).await {
                // That call has ended meanwhile.
                Err(Error::Closed) => {}
                answer => return answer,
            }
        }
        endpoint.request(&endpoint.sender, method, params, &tracker).await
    }
}

impl Responder for LegacyClient {
    fn ask<'a>(&'a self, method: &'a str, mut params: Object) -> BoxFuture<'a, Answer> {
        // A modern server gives none, and an older client demands one.
        if method == ELICIT
            && UrlQuestion::read(&params).is_some()
            && params.get("elicitationId").is_none()
        {
            params.set("elicitationId", json!(format!("{:032x}", rand::random::<u128>())));
        }
        Box::pin(async move {
            let unanswered = |_| {
                RpcError::internal(format!("the client gave no answer within {QUESTION_LIMIT:?}"))
            };
            timeout(QUESTION_LIMIT, self.request(method, params))
                .await
                .map_err(unanswered)?
                .map_err(RpcError::internal)?
        })
    }

    fn tell<'a>(
        &'a self,
        notification: &'a Message,
        cause: Option<&'a Origin>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            // Waiting here would keep a server's answer to `initialize` from being read.
            if let Some(early) = &mut *self.early.lock() {
                if early.len() < MAX_EARLY_NOTIFICATIONS {
                    early.push(notification.clone());
                }
                return;
            }
            let route = match cause.and_then(Origin::reply) {
                Some(reply) => Some(reply.route),
                None => self.endpoint.upgrade().and_then(|endpoint| endpoint.route_of_call()),
            };
            self.notify(notification, route).await;
        })
    }
}
