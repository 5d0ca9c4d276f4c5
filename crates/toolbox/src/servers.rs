//! The toolbox's MCP servers, for all that is not a tool. Those things are asked for on demand.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use meshling_mcp_relay::{self as mcp, About};
use tokio::time::{Instant, timeout_at};

use crate::{
    Error, Failure, Group, Toolbox,
    group::{Health, Kind, Live},
};

/// A server whose session is open.
#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) live: Arc<Live>,
    pub(crate) client: mcp::Client,
    pub(crate) about: About,
}

impl Server {
    pub(crate) fn group(&self) -> &Group {
        &self.live.group
    }

    pub(crate) fn failure(&self, error: Error) -> Failure {
        failure_of(&self.live, error)
    }
}

impl Toolbox {
    /// Each server that opens within `limit`, in the catalogue's order, and why the others did not.
    pub(crate) async fn servers(&self, limit: Duration) -> (Vec<Server>, Vec<Failure>) {
        let until = Instant::now() + limit;
        let engine = self.engine();
        timeout_at(until, engine.published_when(|now| now.listings.is_surveyed)).await.ok();
        let listings = engine.published.borrow().listings.clone();
        let opening =
            listings.offerings.iter().filter_map(|offering| self.own_view_of(&offering.live));
        let opening = opening.map(|live| async move {
            let health = live.health.lock().clone();
            let opened = match health {
                Health::Unavailable(cause) => Err(cause),
                _ => timeout_at(until, self.open(&live)).await.unwrap_or(Err(Error::Late(limit))),
            };
            opened.map_err(|error| failure_of(&live, error))
        });
        let mut servers = Vec::new();
        let mut failures = listings.failures.clone();
        for opened in join_all(opening).await {
            match opened {
                Ok(server) => servers.push(server),
                Err(failure) => failures.push(failure),
            }
        }
        (servers, failures)
    }

    /// The servers that are `wanted`, unopened. Until there is one, this waits for every source's
    /// first answer.
    pub(crate) async fn find_servers(
        &self,
        wanted: &(dyn Fn(&Group) -> bool + Sync),
    ) -> Vec<Arc<Live>> {
        let is_wanted = |live: &&Arc<Live>| {
            matches!(live.group.kind, Kind::Mcp(_))
                && live.group.failure.is_none()
                && wanted(&live.group)
        };
        let published = self.engine().published_when(|now| {
            now.listings.is_surveyed
                || now.listings.offerings.iter().any(|one| is_wanted(&&one.live))
        });
        let listings = published.await.listings;
        let lives = listings.offerings.iter().map(|offering| &offering.live);
        // One that needs a user stays, so that opening it says so.
        lives
            .filter(is_wanted)
            .map(|live| self.own_view_of(live).unwrap_or_else(|| live.clone()))
            .collect()
    }

    /// Waits for one server, however slow its start.
    pub(crate) async fn open(&self, live: &Arc<Live>) -> Result<Server, Error> {
        let client = live.client(self.user()).await?;
        Ok(Server { live: live.clone(), about: client.about().await?, client })
    }

    /// `None` for what is no MCP server, or is one that only a named user can use.
    fn own_view_of(&self, live: &Arc<Live>) -> Option<Arc<Live>> {
        match (&live.group.kind, self.user()) {
            (Kind::Mcp(_), Some(user)) if live.group.is_personal => Some(live.for_user(&user)),
            (Kind::Mcp(_), _) if !live.group.is_personal => Some(live.clone()),
            _ => None,
        }
    }
}

fn failure_of(live: &Live, error: Error) -> Failure {
    Failure { source: live.group.label.to_string(), error }
}
