//! Who offers what. Records by type carry no names, so each provider's catalog is asked.

use std::{collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    future::{BoxFuture, try_join_all},
    stream,
};
use meshling_authz::{Action, Task, TaskRule, Token};
use meshling_identity::PeerId;
use meshling_mcp_relay::Error as McpError;
use meshling_runtime::time::sleep;
use meshling_wire::{
    DirectoryKey, Labels, Service, ServiceType,
    names::{CATALOG_TARGET, CATALOG_TOOL},
};
use serde_json::{Value, json};

use super::Outbound;
use crate::{Error, Obstacle, Peer, directory::PROVIDER_LIMIT, error::within};

const AT_ONCE: usize = 32;
const CATALOG_TIMEOUT: Duration = Duration::from_secs(10);
const BROWSE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SERVICES: usize = 256;

/// A service, as its provider's catalog lists it. The provider has been granted publishing it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// What is offered.
    pub service: Service,
    /// What its provider says of it, which may be nothing.
    pub description: String,
    /// Who offers it.
    pub provider: Peer,
    /// The labels that its provider's credential attests.
    pub labels: Labels,
}

/// Who offers what on a mesh.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// In order of service, and then of provider.
    pub listings: Vec<Listing>,
    /// The members that have announced something, and whose catalogs could not be read.
    pub failures: Vec<(PeerId, Error)>,
}

impl Outbound {
    pub(crate) async fn discover(&self, key: &DirectoryKey) -> Result<Vec<Peer>, Error> {
        let found = self.layer.directory.find_providers(key).await?;
        if found.is_partial {
            tracing::warn!(
                "a lookup stopped at the limit of {PROVIDER_LIMIT} providers; there may be more"
            );
        }
        Ok(found.providers)
    }

    pub(crate) async fn browse(&self, kind: ServiceType) -> Result<Vec<Listing>, Error> {
        let Survey { mut listings, failures } = self.read_catalogs(&[kind]).await?;
        for (peer, error) in failures {
            tracing::debug!(%peer, %error, "no catalog");
        }
        listings.retain(|listing| listing.service.kind() == kind);
        Ok(listings)
    }

    pub(crate) async fn survey(&self) -> Result<Survey, Error> {
        use ServiceType::{A2a, Egress, Inference, Mcp};
        let mut survey = self.read_catalogs(&[Mcp, A2a, Inference, Egress]).await?;
        for (peer, error) in &mut survey.failures {
            if let Error::Refused { reason, .. } = error
                && let Ok(explanation) = self.explain(Some((*peer).into()), CATALOG_TARGET).await
                && let Some(Obstacle::Caller(denial)) = explanation.obstacle
            {
                *reason = denial.to_string();
            }
        }
        Ok(survey)
    }

    /// Of every member that has announced one of these types. Boxed, so that it is compiled once.
    fn read_catalogs<'a>(
        &'a self,
        kinds: &'a [ServiceType],
    ) -> BoxFuture<'a, Result<Survey, Error>> {
        Box::pin(async move {
            let keys: Vec<_> = kinds.iter().copied().map(DirectoryKey::service_type).collect();
            let found = try_join_all(keys.iter().map(|key| self.discover(key))).await?;
            let mut unread: BTreeMap<_, _> =
                found.into_iter().flatten().map(|peer| (peer.id, peer)).collect();
            let catalogs = stream::iter(unread.clone())
                .map(|(id, peer)| async move { (id, self.services_of(peer).await) });
            let read: Vec<_> = catalogs
                .buffer_unordered(AT_ONCE)
                .take_until(sleep(BROWSE_TIMEOUT))
                .collect()
                .await;

            let mut survey = Survey::default();
            for (peer, catalog) in read {
                unread.remove(&peer);
                match catalog {
                    Ok(listings) => survey.listings.extend(listings),
                    Err(error) => survey.failures.push((peer, error)),
                }
            }
            if !unread.is_empty() {
                tracing::warn!(
                    "browsing stopped at its limit of {BROWSE_TIMEOUT:?}, with {} catalogs unread",
                    unread.len()
                );
            }
            let late = Error::TimedOut { step: "read every catalog", limit: BROWSE_TIMEOUT };
            survey.failures.extend(unread.into_keys().map(|peer| (peer, late.clone())));
            survey.failures.sort_by_key(|(peer, _)| *peer);
            survey
                .listings
                .sort_by_cached_key(|listing| (listing.service.clone(), listing.provider.id));
            Ok(survey)
        })
    }

    /// Boxed, so that it is compiled once and not in every crate that awaits it.
    pub(crate) fn services_of(&self, peer: Peer) -> BoxFuture<'_, Result<Vec<Listing>, Error>> {
        Box::pin(within(CATALOG_TIMEOUT, "read the catalog", async move {
            let provider = self.layer.providers.verify_for_mcp(&peer, &self.wanted(None)).await?;
            let mut listings = self.read_catalog(&peer, provider.labels()).await?;
            let services = listings.iter().map(|listing| listing.service.clone()).collect();
            let granted = self.layer.providers.granted(&provider, services).await?;
            listings.retain(|listing| granted.contains(&listing.service));
            Ok(listings)
        }))
    }

    /// Any member has a catalog, even one that may publish nothing, and a narrowed token is a bearer
    /// token at an edge ingress. So it is narrowed to the catalog alone or, if it cannot be, checked
    /// here and left at home.
    pub(super) async fn token_for_catalog(
        &self,
        token: &Token,
        spelling: &str,
        peer: PeerId,
    ) -> Result<Token, Error> {
        let trust = &self.layer.trust;
        let member = trust.member();
        let only_catalog = Task::new("catalog").allow(TaskRule::services([CATALOG_TARGET]));
        if spelling == CATALOG_TARGET
            && let Ok(narrowed) = token.attenuate(
                &only_catalog,
                member.credential().trusted_keys(),
                member.clock().now(),
            )
        {
            return Ok(narrowed);
        }
        let action = Action::mcp(spelling).with_tool(CATALOG_TOOL);
        let holder = trust.verify_shown(token.clone()).await;
        match holder.and_then(|holder| holder.check_tasks(&action)) {
            Ok(()) => Ok(trust.own_token()),
            Err(denial) => Err(Error::Refused { peer, reason: denial.to_string() }),
        }
    }

    async fn read_catalog(&self, peer: &Peer, labels: &Labels) -> Result<Vec<Listing>, Error> {
        let reading = async {
            let catalog = self.mcp_at(peer.clone(), CATALOG_TARGET).await?;
            Ok(catalog.call(CATALOG_TOOL, json!({})).await?.parse::<Option<Vec<Value>>>()?)
        };
        let entries = reading.await.map_err(without_foreign_words)?.unwrap_or_default();
        let listing = |entry: &Value| {
            let kind = ServiceType::from_number(entry["type"].as_u64()?)?;
            Some(Listing {
                service: Service::new(kind, entry["name"].as_str()?).ok()?,
                description: entry["description"].as_str().unwrap_or_default().into(),
                provider: peer.clone(),
                labels: labels.clone(),
            })
        };
        if entries.len() > MAX_SERVICES {
            tracing::warn!(peer = %peer.id, "a catalog is read only up to the limit of {MAX_SERVICES} services");
        }
        Ok(entries.iter().filter_map(listing).take(MAX_SERVICES).collect())
    }
}

/// Any member has a catalog, even one that may publish nothing, and a model may read this error.
fn without_foreign_words(error: Error) -> Error {
    tracing::debug!(%error, "a catalog could not be read");
    match error {
        Error::Refused { peer, .. } => {
            Error::Refused { peer, reason: "Authorization failed".into() }
        }
        Error::Mcp(McpError::Rpc { code, .. }) => {
            McpError::Rpc { code, message: "the catalog was not given".into(), data: None }.into()
        }
        Error::Mcp(
            error @ (McpError::Carrier(_) | McpError::Interrupted(_) | McpError::Closed),
        ) => error.into(),
        Error::Mcp(_) => McpError::BadAnswer("it is not a catalog".into()).into(),
        own => own,
    }
}
