//! Asking routers who is where.

use std::time::Duration;

use meshling_host::Connection;
use meshling_identity::PeerId;
use meshling_wire::{
    DirectoryKey, frame,
    names::DIRECTORY_PROTOCOL,
    pb::{self, directory_request::Request},
};

use crate::{Error, Peer, error::within, node::Node};

const TIMEOUT: Duration = Duration::from_secs(10);
const PROVIDER_LIMIT: u32 = 20;

impl Node {
    pub(crate) async fn find_providers(&self, key: &DirectoryKey) -> Result<Vec<Peer>, Error> {
        let request =
            pb::DirectoryFindProviders { key: key.as_bytes().into(), limit: PROVIDER_LIMIT };
        let found = self.ask_in_turn(Request::FindProviders(request), |answer| {
            let mut providers = Peer::merged(answer.providers.iter().filter_map(Peer::from_record));
            providers.retain(|peer| {
                peer.id != self.member.peer_id() && self.trust.check_ban(peer.id).is_ok()
            });
            providers.truncate(PROVIDER_LIMIT as usize);
            (!providers.is_empty()).then_some(providers)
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
        let answers = futures::future::join_all(
            routers.iter().map(|router| self.ask(router, request.clone())),
        )
        .await;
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
        self.check_open()?;
        let mut fallback = None;
        for router in self.routers.connections() {
            match self.ask(&router, request.clone()).await.map(&pick) {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => fallback = Some(Ok(None)),
                Err(error) => drop(fallback.get_or_insert(Err(error))),
            }
        }
        fallback.unwrap_or_else(|| Err(self.routers.absence()))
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
            let answer: pb::DirectoryResponse = frame::read(&mut stream).await.map_err(broke)?;
            self.host.spawn(stream.finish());
            if answer.error.is_empty() { Ok(answer) } else { Err(Error::Directory(answer.error)) }
        })
        .await
    }
}
