//! Who provides what, and where.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use meshling_authz::Verified;
use meshling_host::{Connection, Multiaddr, Stream, address};
use meshling_identity::PeerId;
use meshling_wire::{
    DirectoryKey, Service, frame,
    pb::{self, directory_request::Request},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Router;
use crate::mesh::strict::DIRECTORY_LAG;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const RECORD_LIFETIME: Duration = Duration::from_mins(15);
const MAX_ADDRESSES: usize = 32;
const MAX_ADDRESS_LENGTH: usize = 1024;
const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 100;

/// By key, then by provider.
#[derive(Default)]
pub(in crate::mesh) struct Directory(Mutex<BTreeMap<(Vec<u8>, PeerId), Record>>);

struct Record {
    addresses: Vec<Multiaddr>,
    ingress: Option<pb::ServiceIngress>,
    until: SystemTime,
    /// The router that first took it, and when the others have it too.
    spread: (PeerId, SystemTime),
}

impl Directory {
    pub(super) fn forget(&self, peer: PeerId) {
        self.0.lock().retain(|&(_, provider), _| provider != peer);
    }

    pub(super) fn ingress(
        &self,
        service: &Service,
        peer: PeerId,
        now: SystemTime,
    ) -> Option<pb::ServiceIngress> {
        let key = (DirectoryKey::service(service).as_bytes().into(), peer);
        self.0.lock().get(&key).filter(|record| record.until > now)?.ingress.clone()
    }

    fn find(&self, key: &[u8], router: PeerId, now: SystemTime) -> Vec<(PeerId, Vec<Multiaddr>)> {
        let mut records = self.0.lock();
        records.retain(|_, record| record.until > now);
        records
            .iter()
            .filter(|((filed, _), _)| filed == key)
            .filter(|(_, record)| record.spread.0 == router || record.spread.1 <= now)
            .map(|(&(_, peer), record)| (peer, record.addresses.clone()))
            .collect()
    }
}

impl Router {
    pub(super) async fn answer_directory(
        self: Arc<Self>,
        connection: Connection,
        mut stream: Stream,
    ) -> Option<()> {
        let member = self.admitted.wait_for(connection.peer()).await?;
        let request: pb::DirectoryRequest =
            timeout(REQUEST_TIMEOUT, frame::read(&mut stream)).await.ok()?.ok()?;
        let answer = self
            .consult(&member, request.request?)
            .unwrap_or_else(|error| pb::DirectoryResponse { error, ..Default::default() });
        frame::write(&mut stream, &answer).await.ok()?;
        stream.finish().await;
        Some(())
    }

    fn consult(
        &self,
        member: &Verified,
        request: Request,
    ) -> Result<pb::DirectoryResponse, String> {
        let (directory, now) = (&self.blueprint.directory, self.blueprint.authority.now());
        let mut answer = pb::DirectoryResponse::default();
        match request {
            Request::Provide(record) => {
                let addresses = self.check_record(member, &record)?;
                let lag =
                    if self.blueprint.authority.is_strict { DIRECTORY_LAG } else { Duration::ZERO };
                let key = (record.key, member.peer_id());
                let mut records = directory.0.lock();
                let spread =
                    records.get(&key).map_or((self.peer_id(), now + lag), |known| known.spread);
                let until = now + RECORD_LIFETIME;
                records.insert(key, Record { addresses, ingress: record.ingress, until, spread });
            }
            Request::Withdraw(record) => {
                drop(directory.0.lock().remove(&(record.key, member.peer_id())))
            }
            Request::FindProviders(query) => {
                let limit =
                    if query.limit == 0 { DEFAULT_LIMIT } else { query.limit.min(MAX_LIMIT) };
                let found = directory
                    .find(&query.key, self.peer_id(), now)
                    .into_iter()
                    .take(limit as usize);
                answer.providers =
                    found.map(|(peer, addresses)| self.describe(peer, addresses)).collect();
            }
            Request::FindPeer(query) => {
                let peer = query.peer_id.parse::<PeerId>().map_err(|error| error.to_string())?;
                let announced = directory
                    .find(DirectoryKey::peer(peer).as_bytes(), self.peer_id(), now)
                    .into_iter()
                    .flat_map(|(_, addresses)| addresses);
                answer.peer = Some(self.describe(peer, announced.collect()))
                    .filter(|record| !record.addrs.is_empty());
            }
        }
        Ok(answer)
    }

    fn check_record(
        &self,
        member: &Verified,
        record: &pb::DirectoryProvide,
    ) -> Result<Vec<Multiaddr>, String> {
        if !record.provider.is_empty() {
            return Err("only routers may name a provider".into());
        }
        let allowed_keys = if record.service.is_empty() {
            vec![DirectoryKey::peer(member.peer_id())]
        } else {
            let service = record.service.parse::<Service>().map_err(|error| error.to_string())?;
            self.blueprint
                .authority
                .authorizer()
                .check_publish(member, &service)
                .map_err(|denial| denial.to_string())?;
            if let Some(ingress) = &record.ingress {
                self.blueprint.authority.check_ingress(member, &service, ingress.auth_mode())?;
            }
            vec![DirectoryKey::service(&service), DirectoryKey::service_type(service.kind())]
        };
        if !allowed_keys.iter().any(|key| key.as_bytes() == record.key) {
            return Err("the key is neither the sender's own nor that of the service".into());
        }
        if record.addrs.len() > MAX_ADDRESSES {
            return Err(format!("a record has at most {MAX_ADDRESSES} addresses"));
        }
        let own_address = |text: &String| {
            let parsed = text.parse().ok().filter(|parsed| {
                text.len() <= MAX_ADDRESS_LENGTH && address::has_transport(parsed)
            });
            parsed
                .and_then(|parsed| address::with_peer(parsed, member.peer_id()))
                .ok_or("an address has no transport, or names another peer")
        };
        Ok(record.addrs.iter().map(own_address).collect::<Result<_, _>>()?)
    }

    /// Adds the circuit through this router, if the peer has a reservation here.
    fn describe(&self, peer: PeerId, mut addresses: Vec<Multiaddr>) -> pb::PeerRecord {
        let circuit = self.relay.reservation(peer).map(|_| address::circuit(&self.address, peer));
        addresses.extend(circuit.filter(|circuit| !addresses.contains(circuit)));
        pb::PeerRecord {
            peer_id: peer.to_string(),
            addrs: addresses.iter().map(ToString::to_string).collect(),
        }
    }
}
