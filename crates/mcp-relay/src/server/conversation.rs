//! One client's dealings with a service: the opening, and the requests that every server has.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use meshling_carrier::{CarrierError, Outcome};
use rmcp::model::ErrorCode;
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::{LazyPeer, Request, Service, peer::PeerSlot, shape};
use crate::{
    FramedTransport, Object,
    endpoint::{self, Endpoint, Handler},
    message::{Answer, DISCOVER, INITIALIZE, Message, PING, RpcError, TOOLS_CHANGED},
    revision::{self, LEGACY, META_CAPABILITIES, MODERN},
};

const LISTEN: &str = "subscriptions/listen";
const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
/// For the requests in progress when a client has said its last.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub(super) struct Conversation {
    service: Arc<dyn Service>,
    /// The parameters of `initialize`, with the revision that was agreed.
    opening: SetOnce<Arc<Object>>,
    peer: Arc<PeerSlot>,
    /// Set when the client will say no more.
    ended: CancellationToken,
}

impl Conversation {
    pub(super) fn new(service: Arc<dyn Service>) -> Arc<Self> {
        let (opening, peer, ended) = Default::default();
        Arc::new(Self { service, opening, peer, ended })
    }

    /// Answers the client of a stream until it ends.
    pub(super) async fn hold(service: Arc<dyn Service>, mut transport: FramedTransport) {
        let conversation = Self::new(service);
        let endpoint = Endpoint::new(transport.sender.clone(), conversation.clone());
        let _client =
            ServedClient { conversation: conversation.clone(), endpoint: endpoint.clone() };
        let announcing = async {
            conversation.opening.wait().await;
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
    }

    /// What a client of an older revision is told unasked.
    pub(super) fn notices(&self) -> BoxStream<'static, Message> {
        let notice = |()| Message::notification(TOOLS_CHANGED, Object::new());
        self.service.tool_changes().map(notice).boxed()
    }

    pub(super) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }

    async fn answer_any(&self, inbound: endpoint::Request) -> Answer {
        let is_modern = is_modern(&inbound.params)?;
        let method = inbound.method.clone();
        let result = match (&*method, is_modern) {
            (INITIALIZE, false) => self.initialize(inbound.params),
            (DISCOVER, true) => Object::new()
                .with("supportedVersions", supported())
                .with("capabilities", capabilities()),
            (LISTEN, true) => self.listen(&inbound).await,
            // We send no log messages ourselves, but a tool may.
            (PING | "logging/setLevel", false) => Object::new(),
            (INITIALIZE | DISCOVER | LISTEN | PING, _) => {
                return Err(RpcError::method_not_found(&method));
            }
            _ => {
                let client =
                    self.opening.get().cloned().unwrap_or_else(|| inbound.params.clone().into());
                let peer = LazyPeer::new(&self.peer, &inbound.endpoint, client);
                self.service.answer(Request { inbound, peer }).await?
            }
        };
        Ok(shape::for_client(&method, result, is_modern))
    }

    fn initialize(&self, params: Object) -> Object {
        let wanted: String = params.read("protocolVersion").unwrap_or_default();
        let agreed = LEGACY.into_iter().find(|&known| known == wanted).unwrap_or(LEGACY[0]);
        self.opening.set(params.with("protocolVersion", json!(agreed)).into()).ok();
        Object::new()
            .with("protocolVersion", json!(agreed))
            .with("capabilities", capabilities())
            .with("serverInfo", revision::implementation())
    }

    /// Tells a modern client of changes, until it cancels or ends its stream.
    async fn listen(&self, request: &endpoint::Request) -> Object {
        let asked = request.params.object("notifications").unwrap_or_default();
        let wants_tools = asked.read("toolsListChanged") == Some(true);
        let marked = Object::new()
            .with("_meta", Object::new().with(META_SUBSCRIPTION, request.id.to_json()));
        let accepted = if wants_tools { json!({"toolsListChanged": true}) } else { json!({}) };
        let acknowledgement = Message::notification(
            "notifications/subscriptions/acknowledged",
            marked.clone().with("notifications", accepted),
        );
        let announcing = async {
            request.route.send(&acknowledgement).await.ok();
            let mut changes = self.service.tool_changes();
            while wants_tools && changes.next().await.is_some() {
                request
                    .route
                    .send(&Message::notification(TOOLS_CHANGED, marked.clone()))
                    .await
                    .ok();
            }
            std::future::pending::<()>().await;
        };
        self.ended.run_until_cancelled(announcing).await;
        marked
    }
}

impl Handler for Conversation {
    fn answer(self: Arc<Self>, request: endpoint::Request) -> BoxFuture<'static, Answer> {
        Box::pin(async move { self.answer_any(request).await })
    }

    fn answers_garbage(&self) -> bool {
        true
    }
}

/// A client that is being served. Ending it, or dropping it, cancels all that runs for it.
pub(super) struct ServedClient {
    pub(super) conversation: Arc<Conversation>,
    pub(super) endpoint: Arc<Endpoint>,
}

impl ServedClient {
    pub(super) fn end(&self) {
        self.endpoint.end(CarrierError::new(Outcome::MayHaveRun, "the client has gone"));
        self.conversation.ended.cancel();
        self.endpoint.cancel_all();
    }
}

impl Drop for ServedClient {
    fn drop(&mut self) {
        self.end();
    }
}

/// Whether a request is of the modern revision. It is an error if it names one that we do not know.
pub(super) fn is_modern(params: &Object) -> Result<bool, RpcError> {
    let Some(version) = revision::named_in(params) else { return Ok(false) };
    if LEGACY.contains(&&*version) {
        return Ok(false);
    }
    if version != MODERN {
        let error =
            RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version");
        return Err(error.with_data(json!({"supported": supported(), "requested": version})));
    }
    match params.object("_meta").and_then(|meta| meta.object(META_CAPABILITIES)) {
        Some(_) => Ok(true),
        None => Err(RpcError::invalid_params(format!("_meta must have {META_CAPABILITIES}"))),
    }
}

fn supported() -> Value {
    [MODERN].into_iter().chain(LEGACY).collect()
}

fn capabilities() -> Value {
    json!({"tools": {"listChanged": true}})
}
