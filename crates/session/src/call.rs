//! Calling other members. No byte of a request leaves before its provider has been verified.

mod agent;
mod card;
mod choice;
mod http;
pub(crate) mod mcp;
mod named;

use std::{num::NonZeroUsize, sync::Arc};

use meshling_authz::Token;
use meshling_identity::PeerId;
use meshling_mcp_relay::{Handlers, HandlersId};
use meshling_mcp_relay::{Pool, PoolLimits};
use meshling_wire::{Labels, Service, ServiceType};

pub use self::{agent::Addressee, http::HttpClient};
use crate::{
    Error,
    node::{Flights, Node},
    trust::Vouched,
};

const KEPT_VERDICTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const KEPT_SESSIONS: PoolLimits = PoolLimits::of(256);

type Sessions = Pool<(PeerId, mcp::Target, Vec<Labels>, HandlersId), mcp::Opened>;

/// What one handle adds to each of its calls.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// A token of its own, and the MCP streams that were opened with it and end with it.
    own: Option<Arc<(Token, Sessions)>>,
    /// Kept apart, so that a later requirement cannot replace an earlier one of the same key.
    pub(crate) required: Vec<Labels>,
    pub(crate) handlers: Handlers,
}

impl Scope {
    pub(crate) fn showing(&self, token: Token) -> Self {
        Self { own: Some(Arc::new((token, Pool::new(KEPT_SESSIONS)))), ..self.clone() }
    }

    pub(crate) fn token(&self) -> Option<Token> {
        self.own.as_deref().map(|(token, _)| token.clone())
    }

    fn sessions<'a>(&'a self, shared: &'a Providers) -> &'a Sessions {
        self.own.as_deref().map_or(&shared.sessions, |(_, sessions)| sessions)
    }

    pub(crate) fn requiring(&self, labels: Labels) -> Self {
        let mut scope = self.clone();
        scope.required.extend((!labels.is_empty()).then_some(labels));
        scope
    }
}

/// The providers that have been verified, and the MCP streams open to them.
pub(crate) struct Providers {
    verdicts: Flights<(PeerId, Service, Vec<Labels>), http::Verdict>,
    sessions: Sessions,
}

impl Providers {
    pub(crate) fn clear(&self) {
        self.sessions.remove(|_| true);
    }
}

impl Default for Providers {
    fn default() -> Self {
        Self { verdicts: Flights::new(KEPT_VERDICTS), sessions: Pool::new(KEPT_SESSIONS) }
    }
}

fn service_of(kind: ServiceType, text: &str) -> Result<Service, Error> {
    if !text.contains("://") {
        return Ok(Service::new(kind, text)?);
    }
    match text.parse::<Service>()? {
        service if service.kind() == kind => Ok(service),
        other => Err(Error::Invalid(format!("{other} is not of the type {kind}"))),
    }
}

impl Node {
    async fn vouch(
        &self,
        token: Token,
        peer: PeerId,
        service: Option<&Service>,
        scope: &Scope,
    ) -> Result<Vouched, Error> {
        let vouched = self.trust.vouch(token, peer, service.cloned(), &scope.required).await;
        vouched.map_err(|denial| Error::Untrusted { peer, denial })
    }
}
