//! Push notifications. What a webhook is owed is stored with the status that it is about, so a
//! restart loses none. One may arrive twice.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderValue, Request, header};
use meshling_carrier::{PrivateAddress, urls::http_url};
use meshling_runtime::{spawn, time::timeout};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::{MAX_CONFLICTS, Tasks, too_many_conflicts};
use crate::{
    Body, BoxError, Dialect, Event, PushConfig,
    agent::{fault::Fault, settings::Push},
    dialect::to_json,
    error::code,
    push::TOKEN_HEADER,
    store::{Entry, StoredTask, Versioned, Webhook, Write},
};

const MAX_WEBHOOKS: usize = 10;
const MAX_CONFIG: usize = 16 * 1024;
const AT_ONCE: usize = 512;
const AT_ONCE_PER_CALLER: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long one replica has to try a task's webhooks, before another may.
const CLAIM: Duration = Duration::from_secs(30);
const MAX_ATTEMPTS: u32 = 12;
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// The notifications that this process is sending.
pub(super) struct Deliveries {
    tasks: Mutex<HashMap<String, Delivery>>,
    tracker: TaskTracker,
}

struct Delivery {
    owner: Option<String>,
    /// Whether its task has changed since it began.
    is_outdated: bool,
}

impl Default for Deliveries {
    fn default() -> Self {
        let tracker = TaskTracker::new();
        tracker.close();
        Self { tasks: Mutex::default(), tracker }
    }
}

impl Deliveries {
    pub(super) fn has(&self, id: &str) -> bool {
        self.tasks.lock().contains_key(id)
    }

    pub(super) async fn idle(&self) {
        self.tracker.wait().await;
    }
}

/// Setting and reading them.
impl Tasks {
    pub(crate) fn push(&self) -> Result<&Push, Fault> {
        let off = || Fault::new(code::NO_PUSH, "this agent sends no push notifications");
        self.settings.push.as_ref().ok_or_else(off)
    }

    pub(crate) async fn webhooks(
        self: &Arc<Self>,
        id: &str,
        caller: Option<&str>,
    ) -> Result<Vec<PushConfig>, Fault> {
        let webhooks = self.find(id, caller).await?.stored.webhooks;
        Ok(webhooks.into_iter().map(|webhook| webhook.config).collect())
    }

    /// `entry` sets or deletes one.
    pub(crate) async fn change_webhooks(
        self: &Arc<Self>,
        id: &str,
        caller: Option<&str>,
        entry: Entry,
    ) -> Result<(), Fault> {
        for _ in 0..MAX_CONFLICTS {
            let found = self.find(id, caller).await?;
            match &entry {
                Entry::SetWebhook(webhook) => self.check_webhook(&found.stored, webhook)?,
                Entry::DeleteWebhook(id) if !has_webhook(&found.stored, id) => return Ok(()),
                _ => {}
            }
            if self.amend(found, entry.clone()).await.map_err(Fault::of_store)? {
                return Ok(());
            }
        }
        Err(too_many_conflicts())
    }

    pub(super) fn check_webhook(
        &self,
        stored: &StoredTask,
        webhook: &Webhook,
    ) -> Result<(), Fault> {
        let (push, config) = (self.push()?, &webhook.config);
        if to_json(config).len() > MAX_CONFIG {
            return Err(Fault::invalid(format!(
                "the webhook is over the limit of {MAX_CONFIG} bytes"
            )));
        }
        if stored.webhooks.len() >= MAX_WEBHOOKS && !has_webhook(stored, &config.id) {
            return Err(Fault::invalid(format!(
                "the task is at its limit of {MAX_WEBHOOKS} webhooks"
            )));
        }
        let url = http_url(&config.url)
            .ok_or_else(|| Fault::invalid("the webhook is not an http(s) URL"))?;
        if push.is_public_only && PrivateAddress::check(&url).is_err() {
            return Err(Fault::invalid("the webhook is not at a public address"));
        }
        let unsendable =
            |_| Fault::invalid("the webhook's token or credentials cannot go in a header");
        notification(webhook, Body::default()).map(drop).map_err(unsendable)
    }
}

/// Notifying them.
impl Tasks {
    /// Sends what is due for a task, in the background. With no room it stays due, for a later sweep.
    pub(super) fn notify(self: &Arc<Self>, stored: &StoredTask) {
        let (tasks, id) = (self.clone(), stored.task.id.clone());
        let mut delivering = self.deliveries.tasks.lock();
        if let Some(delivery) = delivering.get_mut(&id) {
            delivery.is_outdated = true;
            return;
        }
        let of_this_caller =
            delivering.values().filter(|other| other.owner == stored.owner).count();
        if delivering.len() >= AT_ONCE || of_this_caller >= AT_ONCE_PER_CALLER {
            return;
        }
        delivering.insert(id.clone(), Delivery { owner: stored.owner.clone(), is_outdated: false });
        let tracked = self.deliveries.tracker.token();
        spawn(async move {
            let _tracked = tracked;
            loop {
                if let Err(error) = tasks.deliver(&id).await {
                    tracing::warn!(%error, task = id, "could not record a push notification");
                }
                let mut delivering = tasks.deliveries.tasks.lock();
                match delivering.get_mut(&id) {
                    Some(delivery) if delivery.is_outdated => delivery.is_outdated = false,
                    _ => return drop(delivering.remove(&id)),
                }
            }
        });
    }

    async fn deliver(&self, id: &str) -> Result<(), BoxError> {
        let is_due = |found: &Versioned| found.is_due && found.stored.is_settled();
        let Some(Versioned { mut stored, revision, .. }) = self.load(id).await?.filter(is_due)
        else {
            return Ok(());
        };
        let claim =
            Write { must_be_due: true, due_in: Some(CLAIM), ..self.to_write(&stored, revision) };
        if !self.write(claim).await? {
            return Ok(());
        }

        stored.push_attempts += 1;
        let is_last_attempt = stored.push_attempts >= MAX_ATTEMPTS;
        let event = Event::Task(stored.task.clone());
        let bodies = [Dialect::V1, Dialect::V0_3].map(|dialect| Bytes::from(dialect.event(&event)));
        let attempt = async |webhook: &mut Webhook| match self
            .post(webhook, bodies[usize::from(webhook.is_v0_3)].clone())
            .await
        {
            Ok(()) => webhook.is_owed = false,
            Err((reason, is_temporary)) => {
                webhook.is_owed = is_temporary && !is_last_attempt;
                tracing::warn!(task = id, reason, will_retry = webhook.is_owed, "a webhook failed");
            }
        };
        let owed = stored.webhooks.iter_mut().filter(|webhook| webhook.is_owed);
        join_all(owed.map(attempt).collect::<Vec<_>>()).await;

        let pause =
            Duration::from_secs(3u64.saturating_pow(stored.push_attempts - 1)).min(LONGEST_PAUSE);
        let due_in = stored.owes_push().then_some(pause);
        // If the task has changed meanwhile, whoever changed it has made it due again.
        self.write(Write { due_in, ..self.to_write(&stored, revision + 1) }).await.map(drop)
    }

    /// An error is the reason, and whether a later try could succeed.
    async fn post(&self, webhook: &Webhook, body: Bytes) -> Result<(), (String, bool)> {
        // Another replica may have them on.
        let push = self.push().map_err(|_| ("push notifications are off".to_owned(), true))?;
        let request =
            notification(webhook, body.into()).map_err(|error| (error.to_string(), false))?;
        let response = timeout(TIMEOUT, push.carrier.send(request))
            .await
            .map_err(|_| (format!("no answer within {TIMEOUT:?}"), true))?
            .map_err(|error| (error.to_string(), !error.is_lasting()))?;
        match response.status().as_u16() {
            200..300 => Ok(()),
            // A proxy says 404 for a receiver that is being deployed.
            status => Err((format!("status {status}"), matches!(status, 404 | 408 | 429 | 500..))),
        }
    }
}

fn has_webhook(stored: &StoredTask, id: &str) -> bool {
    stored.webhooks.iter().any(|webhook| webhook.config.id == id)
}

fn notification(webhook: &Webhook, body: Body) -> Result<Request<Body>, http::Error> {
    let config = &webhook.config;
    let url = http_url(&config.url).map(String::from).unwrap_or_default();
    let mut request = Request::post(url).header(header::CONTENT_TYPE, "application/json");
    let secrets = [("authorization", config.authorization()), (TOKEN_HEADER, config.token.clone())];
    for (name, secret) in secrets {
        if let Some(secret) = secret.filter(|secret| !secret.is_empty()) {
            let mut value = HeaderValue::try_from(secret)?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
    }
    request.body(body)
}
