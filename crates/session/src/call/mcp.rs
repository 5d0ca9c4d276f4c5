//! The mesh as a carrier of MCP.

mod held;
mod sessions;

use futures::future::BoxFuture;
use meshling_carrier::CallReport;
use meshling_mcp_relay::{Carrier, Client, Error as McpError, Handlers, Session};
use meshling_runtime::time::Instant;
use meshling_wire::{Service, ServiceType, names::CATALOG_TARGET};

use self::held::HeldSessions;
pub(super) use self::sessions::{PoolFamilies, Sessions};
use super::{Outbound, choice::Choices, service_of};
use crate::{Error, Peer, providers::Provider};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Target {
    Service(Service),
    /// Its two spellings are authorized as different services, so the one given is kept.
    Catalog(&'static str),
}

impl Target {
    fn service(&self) -> Option<&Service> {
        match self {
            Self::Service(service) => Some(service),
            Self::Catalog(_) => None,
        }
    }

    fn spelling(&self) -> String {
        match self {
            Self::Service(service) => service.to_string(),
            Self::Catalog(spelling) => (*spelling).into(),
        }
    }
}

impl Outbound {
    pub(crate) async fn mcp(&self, service: &str) -> Result<Client, Error> {
        self.mcp_client(None, Target::Service(service_of(ServiceType::Mcp, service)?)).await
    }

    pub(crate) async fn mcp_at(&self, peer: Peer, service: &str) -> Result<Client, Error> {
        let target = match service {
            "" => Target::Catalog(""),
            CATALOG_TARGET => Target::Catalog(CATALOG_TARGET),
            _ => Target::Service(service_of(ServiceType::Mcp, service)?),
        };
        self.mcp_client(Some(peer), target).await
    }

    /// Boxed, so that it is compiled once and not in every crate that awaits it.
    fn mcp_client(
        &self,
        peer: Option<Peer>,
        target: Target,
    ) -> BoxFuture<'_, Result<Client, Error>> {
        Box::pin(async move {
            let is_service = target.service().is_some();
            let handlers = if is_service { self.handlers.clone() } else { Handlers::default() };
            let held = (self.is_stateful && is_service).then(HeldSessions::default);
            let carrier = MeshCarrier {
                outbound: self.clone(),
                peer,
                chosen: Choices::default(),
                target,
                held,
            };
            // A session that opens is no call. One that does not is all that becomes of a call.
            let mut report = CallReport::outbound("(session)");
            if let Err(error) = carrier.open(&handlers).await {
                report.end_phase("connect", Instant::now());
                carrier.report(report).end(Some(error.outcome()));
                return Err(error);
            }
            Ok(Client::new(carrier).with_handlers(handlers))
        })
    }
}

#[derive(Debug)]
struct MeshCarrier {
    outbound: Outbound,
    /// With none, any that has announced the service.
    peer: Option<Peer>,
    chosen: Choices,
    target: Target,
    held: Option<HeldSessions>,
}

impl MeshCarrier {
    async fn open(&self, handlers: &Handlers) -> Result<Session, Error> {
        let Self { outbound, target, .. } = self;
        if let Some(held) = &self.held {
            return Box::pin(held.get(self, handlers)).await;
        }
        let prepare = |provider: Provider| async move {
            let shared = outbound.prepare_session(&provider, target, handlers).await?;
            Ok((provider, shared))
        };
        match self.with_provider(prepare).await? {
            (_, Some(shared)) => Ok(shared),
            // Waiting for a turn is no reason to leave a provider, so it is no part of choosing one.
            (provider, None) => {
                Box::pin(outbound.borrow_session(&provider, target, handlers)).await
            }
        }
    }

    /// Runs `prepare` with the peer that was named, or else with the first provider for which it works.
    async fn with_provider<T, F: Future<Output = Result<T, Error>>>(
        &self,
        prepare: impl Fn(Provider) -> F,
    ) -> Result<T, Error> {
        let prepare = &prepare;
        let attempt = |peer: Peer| async move { prepare(self.verify(&peer).await?).await };
        match (&self.peer, self.target.service()) {
            (Some(peer), _) => attempt(peer.clone()).await,
            (None, Some(service)) => {
                self.outbound.choose(&self.chosen, service, &[], attempt).await
            }
            (None, None) => Err(Error::Invalid("a catalog is one peer's".into())),
        }
    }

    async fn verify(&self, peer: &Peer) -> Result<Provider, Error> {
        let wanted = self.outbound.wanted(self.target.service());
        self.outbound.layer.providers.verify_for_mcp(peer, &wanted).await
    }
}

impl Carrier for MeshCarrier {
    fn session(&self) -> BoxFuture<'_, Result<Session, McpError>> {
        self.session_for(Handlers::none())
    }

    fn session_for<'a>(
        &'a self,
        handlers: &'a Handlers,
    ) -> BoxFuture<'a, Result<Session, McpError>> {
        Box::pin(async { self.open(handlers).await.map_err(as_carrier_error) })
    }

    fn is_mendable(&self, refusal: &McpError) -> bool {
        self.peer.is_none() && refusal.is_stopped()
    }

    fn report(&self, call: CallReport) -> CallReport {
        let Some(service) = self.target.service() else { return call };
        let mut call = self.outbound.layer.metrics.report(call, service);
        if let Some(provider) = self.peer.as_ref().map(Peer::id).or_else(|| self.chosen.id(service))
        {
            call.set_party(provider);
        }
        call
    }
}

/// The error that [`as_carrier_error`] was given.
fn from_carrier_error(error: McpError) -> Error {
    match &error {
        McpError::Carrier(carried) => carried.downcast_ref().cloned().unwrap_or(Error::Mcp(error)),
        _ => Error::Mcp(error),
    }
}

fn as_carrier_error(error: Error) -> McpError {
    match error {
        Error::Mcp(error) => error,
        other => McpError::Carrier(other.into()),
    }
}
