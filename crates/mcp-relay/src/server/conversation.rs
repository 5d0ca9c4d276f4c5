//! One client's dealings with a service: the opening, and the requests that every server has.

mod dispatch;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream, stream::BoxStream};
use meshling_carrier::{CarrierError, Outcome};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    client::{Revision, ServedClient, answers_questions},
    listen::{self, Subscriptions},
    rounds::Parking,
    shape,
};
use crate::{
    FramedTransport, Object, Origin,
    endpoint::{self, Endpoint, Handler},
    message::{
        Answer, DISCOVER, INITIALIZE, INITIALIZED, LISTEN, Message, PING, ROOTS_CHANGED, RpcError,
        SET_LEVEL, SUBSCRIBE, UNSUBSCRIBE,
    },
    revision,
};

/// For the requests in progress when a client has said its last.
const LAST_ANSWERS: Duration = Duration::from_secs(5);
const LIST_TASKS: &str = "tasks/list";

pub(super) struct Conversation {
    server: Server,
    sharing: Sharing,
    /// Known from its first request on. It also changes when the client gets a service of its own.
    client: watch::Sender<Option<Arc<ServedClient>>>,
    parking: Arc<Parking>,
    subscriptions: Subscriptions,
    /// Set when the client will say no more.
    ended: CancellationToken,
}

/// When a client shares the service, and so its sessions with other servers.
pub(super) enum Sharing {
    Never,
    /// Unless it can answer questions, or sets a log level.
    IfSilent,
    /// Its requests cannot be told from other clients', so its calls are parked with theirs.
    Always(Arc<Parking>),
}

impl Conversation {
    pub(super) fn new(server: Server, sharing: Sharing) -> Arc<Self> {
        let parking = match &sharing {
            Sharing::Always(parking) => parking.clone(),
            _ => Arc::default(),
        };
        let (client, subscriptions, ended) = Default::default();
        Arc::new(Self { server, sharing, client, parking, subscriptions, ended })
    }

    /// Answers the client of a stream until it ends.
    pub(super) fn hold(server: Server, mut transport: FramedTransport) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let sharing =
                if server.shares_with_silent_client { Sharing::IfSilent } else { Sharing::Never };
            let conversation = Self::new(server, sharing);
            let endpoint = Endpoint::new(transport.sender.clone(), conversation.clone());
            let _open =
                OpenConversation { conversation: conversation.clone(), endpoint: endpoint.clone() };
            let announcing = async {
                let mut notices = conversation.notices();
                while let Some(notice) = notices.next().await {
                    endpoint.sender.send(&notice).await.ok();
                }
                std::future::pending().await
            };
            let cause = tokio::select! {
                cause = endpoint.read(&mut transport.incoming) => cause,
                never = announcing => never,
            };
            endpoint.end(cause);
            conversation.ended.cancel();
            endpoint.drain(LAST_ANSWERS).await;
        })
    }

    /// What a client of an older revision is told unasked, by whichever service it has at the time.
    pub(super) fn notices(&self) -> BoxStream<'static, Message> {
        let shared = self.server.service.clone();
        let mut clients = self.client.subscribe();
        clients.mark_changed();
        let none = stream::pending().boxed();
        let notices = stream::unfold((clients, none), move |(mut clients, mut notices)| {
            let shared = shared.clone();
            async move {
                loop {
                    tokio::select! {
                        changed = clients.changed() => changed.ok()?,
                        Some(notice) = notices.next() => return Some((notice, (clients, notices))),
                    }
                    let Some(client) = clients.borrow().clone() else { continue };
                    if let Revision::Legacy(legacy) = &client.revision {
                        let service = client.own_service().unwrap_or(&shared).clone();
                        let legacy = legacy.clone();
                        let once_ready = async move { legacy.ready().await };
                        notices = once_ready
                            .map(|()| listen::to_every_list(service))
                            .flatten_stream()
                            .boxed();
                    }
                }
            }
        });
        notices.boxed()
    }

    pub(super) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }

    pub(super) fn has_client(&self) -> bool {
        self.client.borrow().is_some()
    }

    pub(super) fn has_own_service(&self) -> bool {
        self.client.borrow().as_ref().is_some_and(|client| client.own_service().is_some())
    }

    /// The client as its opening describes it, or else its first request. A modern one that later
    /// declares more counts as a new one, since older servers are told only at their start.
    fn client_of(
        &self,
        request: &endpoint::Request,
        modern_meta: Option<&Object>,
    ) -> Result<Arc<ServedClient>, RpcError> {
        let opens = request.method == INITIALIZE && modern_meta.is_none();
        let is_current = |known: &&Arc<ServedClient>| {
            !opens && !modern_meta.is_some_and(|meta| known.lacks_any_of(&self.server, meta))
        };
        if let Some(known) = self.client.borrow().as_ref().filter(is_current) {
            // It may have been started again, in another folder.
            if let (DISCOVER, Revision::Modern(modern)) = (&*request.method, &known.revision) {
                modern.mark_roots_outdated();
            }
            return Ok(known.clone());
        }
        let client = Arc::new(match modern_meta {
            Some(meta) => ServedClient::modern(&self.server, meta, self.client.borrow().as_deref()),
            None => {
                let opening = if opens { request.params.clone() } else { Object::new() };
                let agreed = revision::agreed_for(&opening);
                ServedClient::legacy(
                    &self.server,
                    &request.endpoint,
                    opening.with("protocolVersion", json!(agreed)),
                )
            }
        });
        let needs_own = match self.sharing {
            Sharing::Never => true,
            Sharing::IfSilent => answers_questions(&client.side.capabilities),
            Sharing::Always(_) => false,
        };
        if needs_own {
            client.separate(&self.server)?;
        }
        // Over HTTP, two first requests may come at once.
        let mut chosen = client;
        self.client.send_if_modified(|known| {
            let first = known.as_ref().filter(is_current).cloned();
            let is_first = first.is_none();
            chosen = known.insert(first.unwrap_or(chosen.clone())).clone();
            is_first
        });
        Ok(chosen)
    }

    async fn answer_any(
        &self,
        client: Arc<ServedClient>,
        inbound: endpoint::Request,
        meta: Object,
        is_modern: bool,
    ) -> Answer {
        let method = inbound.method.clone();
        let is_shared = client.own_service().is_none();
        let service = client.own_service().unwrap_or(&self.server.service).clone();
        let legacy = match &client.revision {
            Revision::Legacy(legacy) if !is_modern => Some(legacy.clone()),
            _ => None,
        };
        // Not every client says when it has finished its opening.
        if let Some(legacy) = legacy.as_ref().filter(|_| !matches!(&*method, INITIALIZE | PING)) {
            legacy.mark_ready().await;
        }
        let answer = match (&*method, legacy) {
            (INITIALIZE, Some(_)) => {
                let version = revision::agreed_for(&client.description);
                Ok(shape::initialized(service.about().await?, version, is_shared))
            }
            (DISCOVER, _) if is_modern => Ok(shape::discovered(service.about().await?)),
            (LISTEN, _) if is_modern => {
                let failure = self
                    .ended
                    .run_until_cancelled(Box::pin(listen::answer(&*service, &inbound)))
                    .await;
                failure.map_or_else(|| Ok(listen::marked(Object::new(), &inbound)), Err)
            }
            (PING, _) if !is_modern => Ok(Object::new()),
            (SET_LEVEL, Some(_)) => self.set_level(&client, &inbound.params),
            (SUBSCRIBE, Some(legacy)) => {
                self.subscriptions.add(&*service, legacy, &inbound.params).await
            }
            (UNSUBSCRIBE, Some(_)) => self.subscriptions.remove(&inbound.params),
            (INITIALIZE | DISCOVER | LISTEN | PING | SET_LEVEL | SUBSCRIBE | UNSUBSCRIBE, _) => {
                Err(RpcError::method_not_found(&method))
            }
            // It would show other clients' tasks.
            (LIST_TASKS, _) if is_shared => Err(RpcError::method_not_found(&method)),
            _ => self.pass_to_service(service, &client, inbound, meta, is_modern).await,
        };
        shape::for_client(&method, answer, is_modern, self.server.allows_sampling)
    }

    fn set_level(&self, client: &ServedClient, params: &Object) -> Answer {
        client.handlers.set_log_level(params.read("level").ok_or_else(unknown_level)?);
        if client.own_service().is_none() {
            client.separate(&self.server)?;
            self.client.send_modify(|_| {});
        }
        Ok(Object::new())
    }
}

fn unknown_level() -> RpcError {
    RpcError::invalid_params(r#"the log level must be one of syslog's, such as "info""#)
}

impl Handler for Conversation {
    fn answer(self: Arc<Self>, request: endpoint::Request) -> BoxFuture<'static, Answer> {
        // Not in the future, so that a request right behind `initialize` finds its client.
        let meta = request.params.object("_meta").unwrap_or_default();
        let known = revision::is_modern(&meta).and_then(|is_modern| {
            Ok((self.client_of(&request, is_modern.then_some(&meta))?, is_modern))
        });
        Box::pin(async move {
            let (client, is_modern) = known?;
            self.answer_any(client, request, meta, is_modern).await
        })
    }

    fn notified<'a>(&'a self, notification: &'a Message, _: Option<Origin>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(client) = self.client.borrow().clone() else { return };
            match (notification.method(), &client.revision) {
                (Some(INITIALIZED), Revision::Legacy(legacy)) => legacy.mark_ready().await,
                (Some(ROOTS_CHANGED), _) => client.side.roots_changed.send_replace(()),
                _ => {}
            }
        })
    }

    fn answers_garbage(&self) -> bool {
        true
    }
}

/// Ending it, or dropping it, cancels all that runs for its client.
pub(super) struct OpenConversation {
    pub(super) conversation: Arc<Conversation>,
    pub(super) endpoint: Arc<Endpoint>,
}

impl OpenConversation {
    pub(super) fn end(&self) {
        let conversation = &self.conversation;
        self.endpoint.end(CarrierError::new(Outcome::MayHaveRun, "the client has gone"));
        conversation.ended.cancel();
        self.endpoint.cancel_all();
        conversation.subscriptions.clear();
        if !matches!(conversation.sharing, Sharing::Always(_)) {
            conversation.parking.clear();
        }
        conversation.client.send_replace(None);
    }
}

impl Drop for OpenConversation {
    fn drop(&mut self) {
        self.end();
    }
}
