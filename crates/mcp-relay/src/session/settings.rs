//! An older server keeps its client's log level and roots, so it is told when they change. A modern
//! one gets them with each request.

use std::{sync::Arc, time::Duration};

use meshling_runtime::time::timeout;
use serde_json::json;
use tokio::sync::Mutex;

use super::Connection;
use crate::{
    About, LogLevel, Object,
    endpoint::{Endpoint, Tracker},
    handlers::ClientSide,
    message::{Message, ROOTS_CHANGED, SET_LEVEL},
};

const SET_LEVEL_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Settings {
    endpoint: Arc<Endpoint>,
    side: Arc<ClientSide>,
    has_logging: bool,
    level_sent: Mutex<Option<LogLevel>>,
}

impl Settings {
    pub(super) fn follow(connection: &Connection, about: &About) -> Arc<Self> {
        let settings = Arc::new(Self {
            endpoint: connection.endpoint.clone(),
            side: connection.handler.side.clone(),
            has_logging: about.offers("logging"),
            level_sent: Mutex::default(),
        });
        let mut roots = settings.side.roots_changed.subscribe();
        let mut levels = settings.side.log_level.subscribe();
        levels.mark_changed();
        let followed = settings.clone();
        connection.spawn(async move {
            loop {
                tokio::select! {
                    _ = levels.changed() => followed.send_level().await,
                    _ = roots.changed() => {
                        let notice = Message::notification(ROOTS_CHANGED, Object::new());
                        followed.endpoint.sender.send(&notice).await.ok();
                    }
                }
            }
        });
        settings
    }

    /// Returns once the server has the level that is wanted now, or has turned it down.
    pub(super) async fn send_level(&self) {
        if !self.has_logging || self.side.log_level.borrow().is_none() {
            return;
        }
        let mut sent = self.level_sent.lock().await;
        let wanted = *self.side.log_level.borrow();
        if *sent != wanted {
            let params = Object::new().with("level", json!(wanted));
            let tracker = Tracker::new(Duration::ZERO, None);
            let request = self.endpoint.request(&self.endpoint.sender, SET_LEVEL, params, &tracker);
            timeout(SET_LEVEL_LIMIT, Box::pin(request)).await.ok();
            *sent = wanted;
        }
    }
}
