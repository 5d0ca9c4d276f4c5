//! rmcp's `Peer`, through which a local tool asks or tells its client something. Only rmcp's own
//! loop can make one, so this runs such a loop, and passes its messages on.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use futures::{StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use rmcp::{
    Peer, RoleServer, ServerHandler, ServiceExt,
    model::ClientConfig,
    service::{DynService, RunningService, serve_directly},
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::client::ServedClient;
use crate::{
    Error, FramedTransport, Json, Object,
    handlers::ClientSide,
    message::{Id, Message},
    revision::{META_CLIENT, META_VERSION},
    transport::{Outgoing, Sender},
};

/// A conversation's loop, which ends with it.
#[derive(Default)]
pub(super) struct PeerSlot(OnceLock<RunningService<RoleServer, Box<dyn DynService<RoleServer>>>>);

/// What it takes to make the peer, should a tool ask for it.
#[derive(Clone)]
pub(crate) struct LazyPeer {
    slot: Arc<PeerSlot>,
    side: Arc<ClientSide>,
    message_limit: usize,
    /// The parameters of `initialize`, or those of a modern request.
    client: Arc<Object>,
}

impl LazyPeer {
    pub(super) fn new(client: &ServedClient, message_limit: usize) -> Self {
        Self {
            slot: client.peer.clone(),
            side: client.side.clone(),
            message_limit,
            client: client.description.clone(),
        }
    }

    pub(crate) fn get(&self) -> &Peer<RoleServer> {
        let start = || {
            let (answers, mut answered) = mpsc::channel(1);
            let outgoing = ToClient { side: self.side.clone(), answers, asking: Mutex::default() };
            let incoming = stream::poll_fn(move |context| answered.poll_recv(context));
            let transport = FramedTransport::from_halves(
                Sender::new(outgoing, self.message_limit),
                incoming.map(|answer| Ok(Ok(answer))).boxed(),
            );
            serve_directly(NoRequests.into_dyn(), transport, self.client_config())
        };
        self.slot.0.get_or_init(start).peer()
    }

    fn client_config(&self) -> Option<ClientConfig> {
        let meta = self.client.object("_meta").unwrap_or_default();
        let mut config = Object::new().with("clientInfo", json!({"name": "", "version": ""}));
        for (name, in_meta) in [("protocolVersion", META_VERSION), ("clientInfo", META_CLIENT)] {
            if let Some(value) = meta.get(in_meta).or(self.client.get(name)) {
                config.set(name, value.clone());
            }
        }
        Json::from(config.with("capabilities", self.side.capabilities.clone())).parse().ok()
    }
}

/// The loop is never sent a request.
struct NoRequests;

impl ServerHandler for NoRequests {}

struct ToClient {
    side: Arc<ClientSide>,
    answers: mpsc::Sender<Message>,
    /// The loop's requests, by its own IDs, which the client never sees.
    asking: Mutex<HashMap<Id, CancellationToken>>,
}

impl ToClient {
    async fn pass_on(&self, message: &Message) -> Result<(), Error> {
        let Message::Request { id, method, params } = message else {
            let Some(id) = message.cancelled() else {
                self.side.tell(message, None).await;
                return Ok(());
            };
            if let Some(asking) = self.asking.lock().remove(&id) {
                asking.cancel();
            }
            return Ok(());
        };
        let cancel = CancellationToken::new();
        self.asking.lock().insert(id.clone(), cancel.clone());
        let asking = self.side.answer(method, params.clone().unwrap_or_default());
        let Some(answer) = cancel.run_until_cancelled(asking).await else { return Ok(()) };
        self.asking.lock().remove(id);
        self.answers.send(Message::response(id.clone(), answer)).await.map_err(|_| Error::Closed)
    }
}

impl Outgoing for ToClient {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        _: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.pass_on(message))
    }
}
