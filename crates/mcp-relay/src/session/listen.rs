//! A modern server says nothing unasked. A client listens with a request that stays open.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use meshling_runtime::time::{Instant, sleep, timeout};
use serde_json::json;
use tokio::sync::oneshot;

use super::{Connection, handler::ClientHandler};
use crate::{
    About, Error, List, Object,
    endpoint::{Endpoint, Tracker},
    message::LISTEN,
    revision,
};

/// How long a watcher waits for the server to say that it is listened to.
const ACKNOWLEDGEMENT_GRACE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Returns the part of `filter` that the server has accepted, and a future that lasts as long as the
/// subscription. Its notifications go to the session's handler.
pub(super) async fn open(
    endpoint: Arc<Endpoint>,
    filter: Object,
) -> Result<(Object, BoxFuture<'static, ()>), Error> {
    let params = revision::as_modern(Object::new().with("notifications", filter), &Object::new());
    let tracker = Tracker::new(Duration::ZERO, None);
    let for_request = tracker.clone();
    let mut listening =
        async move { endpoint.request(&endpoint.sender, LISTEN, params, &for_request).await }
            .boxed();
    tokio::select! {
        biased;
        accepted = tracker.acknowledged.wait() => Ok((accepted.clone(), listening.map(drop).boxed())),
        answer = &mut listening => {
            answer??;
            Err(Error::BadAnswer("it ended a subscription without acknowledging it".into()))
        }
    }
}

/// Listens for the list changes that the server declares, until the session ends.
pub(super) async fn to_list_changes(connection: &Connection, about: &About) {
    let mut filter = Object::new();
    for list in List::ANNOUNCED {
        if about.offers_with(list.capability(), "listChanged") {
            filter.set(&list.filter(), json!(true));
        }
    }
    if filter.is_empty() {
        return;
    }
    let (tried, first_try) = oneshot::channel::<()>();
    connection.spawn(keep_open(
        connection.endpoint.clone(),
        connection.handler.clone(),
        filter,
        tried,
    ));
    timeout(ACKNOWLEDGEMENT_GRACE, first_try).await.ok();
}

async fn keep_open(
    endpoint: Arc<Endpoint>,
    handler: Arc<ClientHandler>,
    filter: Object,
    tried: oneshot::Sender<()>,
) {
    let mut tried = Some(tried);
    let mut pause = FIRST_PAUSE;
    loop {
        let opened = open(endpoint.clone(), filter.clone()).await;
        let is_first = tried.take().is_some();
        match opened {
            Ok((_, listening)) => {
                if !is_first {
                    handler.mark_all_changed();
                }
                let since = Instant::now();
                listening.await;
                pause = pause.saturating_sub(since.elapsed()).max(FIRST_PAUSE);
            }
            Err(error) if error.is_unknown_method() => return,
            Err(error) => tracing::debug!(%error, "could not listen for a server's changes"),
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
