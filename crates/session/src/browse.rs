//! Who offers what. Records by type carry no names, so each provider's catalog is asked.

use std::time::Duration;

use futures::{StreamExt, stream};
use meshling_wire::{
    DirectoryKey, Service, ServiceType,
    names::{CATALOG_TARGET, CATALOG_TOOL},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Error, Mesh, Peer, error::within};

const AT_ONCE: usize = 10;
const CATALOG_TIMEOUT: Duration = Duration::from_secs(10);
const BROWSE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SERVICES: usize = 256;

/// A service, as its provider's catalog lists it. The provider is verified when it is called.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// What is offered.
    pub service: Service,
    /// What its provider says of it, which may be nothing.
    pub description: String,
    /// Who offers it.
    pub provider: Peer,
}

impl Mesh {
    /// The services of one type, such as `a2a`, on up to 20 providers, in order of name. A
    /// provider whose catalog cannot be read is left out.
    pub async fn browse(&self, kind: &str) -> Result<Vec<Listing>, Error> {
        let kind: ServiceType = kind.parse()?;
        let providers = self.node().find_providers(&DirectoryKey::service_type(kind)).await?;
        let catalogs = stream::iter(providers).map(|provider| async move {
            let catalog = self.services_of(&provider).await;
            catalog
                .inspect_err(|error| tracing::debug!(peer = %provider.id, %error, "no catalog"))
                .unwrap_or_default()
        });
        let mut listings =
            catalogs.buffer_unordered(AT_ONCE).take_until(sleep(BROWSE_TIMEOUT)).concat().await;
        listings.retain(|listing| listing.service.kind() == kind);
        listings.sort_by_cached_key(|listing| (listing.service.clone(), listing.provider.id));
        Ok(listings)
    }

    /// What one peer has announced, up to 256 services. The policy must grant this member
    /// `system://mesh.catalog`.
    pub async fn services_of(&self, peer: impl Into<Peer>) -> Result<Vec<Listing>, Error> {
        let provider = peer.into();
        let entries: Vec<Value> = within(CATALOG_TIMEOUT, "read the catalog", async {
            let catalog = self.mcp_at(&provider, CATALOG_TARGET).await?;
            let entries: Option<_> = catalog.call(CATALOG_TOOL, json!({})).await?.parse()?;
            Ok(entries.unwrap_or_default())
        })
        .await?;
        let listing = |entry: &Value| {
            let kind = ServiceType::from_number(entry["type"].as_u64()?)?;
            Some(Listing {
                service: Service::new(kind, entry["name"].as_str()?).ok()?,
                description: entry["description"].as_str().unwrap_or_default().into(),
                provider: provider.clone(),
            })
        };
        Ok(entries.iter().filter_map(listing).take(MAX_SERVICES).collect())
    }
}
