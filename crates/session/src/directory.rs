//! Asking routers who is where.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use meshling_host::{Connection, Host};
use meshling_identity::PeerId;
use meshling_wire::{
    DirectoryKey, frame,
    names::DIRECTORY_PROTOCOL,
    pb::{self, directory_request::Request},
};

use crate::{
    Error, Peer,
    error::{check_open, within},
    routers::Routers,
    stagger::first_success,
    trust::Trust,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const ROUTER_HEAD_START: Duration = Duration::from_secs(1);
/// The most that a router gives. It has no paging.
pub(crate) const PROVIDER_LIMIT: usize = 100;
/// Room for that many providers, each behind several routers with several addresses.
const MAX_ANSWER: usize = 1024 * 1024;

pub(crate) struct Directory {
    host: Host,
    trust: Arc<Trust>,
    routers: Arc<Routers>,
}

/// The providers that a lookup found.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) providers: Vec<Peer>,
    /// Whether the router gave as many as it ever does, so that there may be more.
    pub(crate) is_partial: bool,
}

impl Directory {
    pub(crate) fn new(host: Host, trust: Arc<Trust>, routers: Arc<Routers>) -> Self {
        Self { host, trust, routers }
    }

    pub(crate) async fn find_providers(&self, key: &DirectoryKey) -> Result<Found, Error> {
        let request =
            pb::DirectoryFindProviders { key: key.as_bytes().into(), limit: PROVIDER_LIMIT as u32 };
        let found = self.ask_in_turn(Request::FindProviders(request), |answer| {
            let records = answer.providers.iter().take(PROVIDER_LIMIT);
            let mut providers = Peer::merged(records.filter_map(Peer::from_record));
            providers.retain(|peer| {
                peer.id != self.host.peer_id() && self.trust.check_ban(peer.id).is_ok()
            });
            let is_partial = answer.providers.len() >= PROVIDER_LIMIT;
            (!providers.is_empty()).then_some(Found { providers, is_partial })
        });
        Ok(found.await?.unwrap_or_default())
    }

    pub(crate) async fn find_peer(&self, id: PeerId) -> Result<Option<Peer>, Error> {
        let request = Request::FindPeer(pb::DirectoryFindPeer { peer_id: id.to_string() });
        self.ask_in_turn(request, |answer| {
            Peer::from_record(&answer.peer?).filter(|peer| peer.id == id)
        })
        .await
    }

    /// Gives a record to the first router that takes it.
    pub(crate) async fn provide(&self, record: pb::DirectoryProvide) -> Result<(), Error> {
        self.ask_in_turn(Request::Provide(record), |_| Some(())).await.map(drop)
    }

    /// Tells every router, since any of them may have taken the record. Returns whether all heard.
    pub(crate) async fn withdraw(&self, key: &DirectoryKey) -> bool {
        let request = Request::Withdraw(pb::DirectoryWithdraw {
            key: key.as_bytes().into(),
            provider: String::new(),
        });
        let routers = self.routers.connections();
        let answers =
            join_all(routers.iter().map(|router| self.ask(router, request.clone()))).await;
        let failure = answers.into_iter().find_map(Result::err);
        failure.inspect(|error| tracing::debug!(%error, "a record was not withdrawn")).is_none()
            && !routers.is_empty()
    }

    /// Asks until `pick` finds something. An empty answer beats an error.
    async fn ask_in_turn<T>(
        &self,
        request: Request,
        pick: impl Fn(pb::DirectoryResponse) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        check_open(&self.host)?;
        let mut routers = self.routers.connections();
        // Waiting for a silent router would only delay another's empty answer.
        if routers.iter().any(Connection::is_fit) {
            routers.retain(Connection::is_fit);
        }
        let (request, pick) = (&request, &pick);
        let lookups = routers.into_iter().map(|router| async move {
            pick(self.ask(&router, request.clone()).await.map_err(Some)?).ok_or(None)
        });
        match first_success(lookups.collect(), ROUTER_HEAD_START).await {
            Ok(found) => Ok(Some(found)),
            Err(misses) => match misses.into_iter().min_by_key(Option::is_some) {
                Some(None) => Ok(None),
                Some(Some(error)) => Err(error),
                None => Err(self.routers.absence()),
            },
        }
    }

    async fn ask(
        &self,
        router: &Connection,
        request: Request,
    ) -> Result<pb::DirectoryResponse, Error> {
        within(TIMEOUT, "hear from the directory", async {
            let broke = |cause| Error::Protocol { peer: router.peer(), cause };
            let mut stream = router.open(DIRECTORY_PROTOCOL).await?;
            frame::write(&mut stream, &pb::DirectoryRequest { request: Some(request) })
                .await
                .map_err(broke)?;
            let answer: pb::DirectoryResponse =
                frame::read_up_to(MAX_ANSWER, &mut stream).await.map_err(broke)?;
            self.host.spawn(stream.finish());
            if answer.error.is_empty() { Ok(answer) } else { Err(Error::Directory(answer.error)) }
        })
        .await
    }
}
