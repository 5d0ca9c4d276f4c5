//! The client at the other end of a conversation, and how it is asked and told things.

mod legacy;
mod modern;

use std::sync::{Arc, OnceLock};

use rmcp::ErrorData;
use tokio::sync::OwnedSemaphorePermit;

pub(super) use self::{
    legacy::LegacyClient,
    modern::{Asked, ModernClient},
};
use super::{MAX_OWN_SERVICES, RpcError, Server, Service, peer::PeerSlot};
use crate::{
    Handlers, Json, Object, Refusal,
    endpoint::Endpoint,
    handlers::{ClientSide, Responder},
    revision::META_CAPABILITIES,
};

const QUESTIONS: [&str; 3] = ["elicitation", "roots", "sampling"];

pub(super) struct ServedClient {
    pub(super) handlers: Handlers,
    pub(super) side: Arc<ClientSide>,
    pub(super) revision: Revision,
    /// The parameters of `initialize`, or those of its first modern request.
    pub(super) description: Arc<Object>,
    pub(super) peer: Arc<PeerSlot>,
    own: OnceLock<(Arc<dyn Service>, OwnedSemaphorePermit)>,
}

pub(super) enum Revision {
    Legacy(Arc<LegacyClient>),
    Modern(Arc<ModernClient>),
}

impl ServedClient {
    pub(super) fn legacy(server: &Server, endpoint: &Arc<Endpoint>, opening: Object) -> Self {
        let client = Arc::new(LegacyClient::new(endpoint));
        let capabilities = server.allowed(opening.object("capabilities").unwrap_or_default());
        Self::new(client.clone(), Revision::Legacy(client), capabilities, opening)
    }

    /// It keeps what it has declared `before`, so that it is replaced once for each kind at most.
    pub(super) fn modern(server: &Server, meta: &Object, before: Option<&Self>) -> Self {
        let client = Arc::<ModernClient>::default();
        let mut capabilities = server.allowed(meta.object(META_CAPABILITIES).unwrap_or_default());
        for (name, declared) in before.iter().flat_map(|before| before.side.capabilities.members())
        {
            if capabilities.get(&name).is_none() {
                capabilities.set(&name, declared.clone());
            }
        }
        // We may have to make an older server ask for the roots again.
        if let Some(roots) = capabilities.object("roots") {
            capabilities.set("roots", roots.with("listChanged", serde_json::json!(true)));
        }
        let description = Object::new().with("_meta", meta.clone());
        Self::new(client.clone(), Revision::Modern(client), capabilities, description)
    }

    fn new(
        responder: Arc<dyn Responder>,
        revision: Revision,
        capabilities: Object,
        description: Object,
    ) -> Self {
        let is_modern = matches!(revision, Revision::Modern(_));
        let side = ClientSide::new(responder, capabilities, Some(is_modern));
        Self {
            handlers: Handlers::new(side.clone()),
            side,
            revision,
            description: description.into(),
            peer: Arc::default(),
            own: OnceLock::new(),
        }
    }

    /// Whether a modern request declares a kind of question that this modern client has not.
    pub(super) fn lacks_any_of(&self, server: &Server, meta: &Object) -> bool {
        let declared = server.allowed(meta.object(META_CAPABILITIES).unwrap_or_default());
        matches!(self.revision, Revision::Modern(_))
            && QUESTIONS.into_iter().any(|kind| {
                declared.get(kind).is_some_and(Json::is_object) && !self.side.declares(kind)
            })
    }

    pub(super) fn own_service(&self) -> Option<&Arc<dyn Service>> {
        self.own.get().map(|(service, _)| service)
    }

    /// Gives it a service of its own, if it has none yet.
    pub(super) fn separate(&self, server: &Server) -> Result<(), RpcError> {
        if self.own.get().is_none() {
            let permit = server.own_services.clone().try_acquire_owned().map_err(|_| {
                let limit = format!(
                    "over the limit of {MAX_OWN_SERVICES} clients with sessions of their own"
                );
                ErrorData::from(Refusal::Busy(limit))
            })?;
            self.own.get_or_init(|| (server.service.for_client(self.handlers.clone()), permit));
        }
        Ok(())
    }
}

pub(super) fn answers_questions(capabilities: &Object) -> bool {
    QUESTIONS.into_iter().any(|kind| capabilities.get(kind).is_some_and(Json::is_object))
}

impl Server {
    /// The part of a client's capabilities that the service may use.
    pub(super) fn allowed(&self, mut capabilities: Object) -> Object {
        capabilities.retain(|name, _| self.allows_sampling || name != "sampling");
        capabilities
    }
}
