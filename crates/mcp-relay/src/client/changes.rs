//! Following a server's lists and resources, across its restarts.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use meshling_runtime::{
    AbortOnDropHandle, spawn,
    time::{Instant, sleep, timeout},
};
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use super::Client;
use crate::{
    Error, List, Object, Session,
    endpoint::Tracker,
    message::{PING, SUBSCRIBE},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// An older server that has restarted has forgotten its subscriptions, and only a request finds that
/// out. It also keeps an idle session from being closed.
const PING_INTERVAL: Duration = Duration::from_secs(30);

impl Client {
    /// Changes each time that the server says that its tools have, until its present session ends.
    pub async fn watch_tools(&self) -> Result<watch::Receiver<()>, Error> {
        self.watch(List::Tools).await
    }

    /// Gives an item each time that `list` may have changed, from now until the stream is dropped.
    /// When the session ends, it opens another, and then gives an item too. A server whose sessions are
    /// [lent](crate::SerialPool) is heard only while one of them is open.
    pub async fn changes(&self, list: List) -> Result<BoxStream<'static, ()>, Error> {
        let first = (self.clone(), self.watch(list).await?, Backoff::new());
        let changes = stream::unfold(first, move |(client, mut notices, mut backoff)| async move {
            if notices.changed().await.is_err() {
                // In a task, since opening holds a lock, and this stream may go unpolled for long.
                let client = client.clone();
                let reopening =
                    async move { (backoff.retry(|| client.watch(list)).await, backoff) };
                (notices, backoff) = AbortOnDropHandle::new(spawn(reopening)).await.ok()?;
            }
            Some(((), (client, notices, backoff)))
        });
        Ok(changes.boxed())
    }

    /// Subscribes to a resource until the stream is dropped. Each item is the URI of what has changed,
    /// which may be a part of that resource. When the session ends, it subscribes again, and then
    /// gives `uri` too, since an update may have been missed.
    pub async fn subscribe(&self, uri: &str) -> Result<BoxStream<'static, String>, Error> {
        let (updates, needs_pings) = self.subscribe_once(uri).await?;
        let subscription = Subscription {
            client: self.clone(),
            uri: uri.into(),
            updates,
            needs_pings,
            backoff: Backoff::new(),
        };
        let updates = stream::unfold(subscription, async |mut subscription| {
            Some((subscription.next().await, subscription))
        });
        Ok(updates.boxed())
    }

    async fn watch(&self, list: List) -> Result<watch::Receiver<()>, Error> {
        let session = self.session().await?;
        session.listen_to_list_changes().await;
        Ok(session.watch(list))
    }

    async fn subscribe_once(
        &self,
        uri: &str,
    ) -> Result<(broadcast::Receiver<String>, bool), Error> {
        self.permit(SUBSCRIBE, None).await?;
        let limit = self.carrier.limits().page;
        let tracker: Arc<Tracker> = Tracker::new(limit, None);
        let subscribing = self.on_live_session(&tracker, |session: Session| {
            let tracker = &tracker;
            async move { session.subscribe(uri, tracker).await }
        });
        let (session, updates) = self.within(Some(limit), &tracker, Box::pin(subscribing)).await?;
        Ok((updates?, !session.is_modern()))
    }
}

struct Subscription {
    client: Client,
    uri: String,
    updates: broadcast::Receiver<String>,
    needs_pings: bool,
    backoff: Backoff,
}

impl Subscription {
    async fn next(&mut self) -> String {
        loop {
            match timeout(PING_INTERVAL, self.updates.recv()).await {
                Ok(Ok(updated)) => return updated,
                Ok(Err(RecvError::Lagged(_))) => return self.uri.clone(),
                Ok(Err(RecvError::Closed)) => {
                    let subscribe = || self.client.subscribe_once(&self.uri);
                    (self.updates, self.needs_pings) = self.backoff.retry(subscribe).await;
                    return self.uri.clone();
                }
                Err(_) if self.needs_pings => {
                    self.client.send_within(PING, &Object::new(), PING_INTERVAL).await.ok();
                }
                Err(_) => {}
            }
        }
    }
}

/// The pause also grows while each new session ends soon after it has opened.
struct Backoff {
    pause: Duration,
    last_success: Instant,
}

impl Backoff {
    fn new() -> Self {
        Self { pause: FIRST_PAUSE, last_success: Instant::now() }
    }

    async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &mut self,
        attempt: impl Fn() -> F,
    ) -> T {
        self.pause = self.pause.saturating_sub(self.last_success.elapsed()).max(FIRST_PAUSE);
        loop {
            sleep(self.pause).await;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            match attempt().await {
                Ok(opened) => {
                    self.last_success = Instant::now();
                    return opened;
                }
                Err(error) => tracing::debug!(%error, "could not follow a server again"),
            }
        }
    }
}
