use meshling_a2a_http::{Body, Client};
use meshling_carrier::CarrierError;
use meshling_identity::PeerId;
use meshling_wire::{
    Service, ServiceType,
    path::{named_url, service_url},
};

use super::{HttpClient, Outbound};
use crate::{Error, Peer};

/// The name that an agent answers under unless it picks another.
const USUAL_AGENT: &str = "a2a://agent";

/// Which agent to talk to: a name such as `a2a://helper` or `helper`, or a peer, for the `a2a://agent` there.
/// Text may be either.
#[derive(Clone, Debug)]
pub struct Addressee(Result<(Option<Peer>, Service), Error>);

impl Addressee {
    pub(crate) fn new(peer: Option<Peer>, service: &str) -> Self {
        Self(super::service_of(ServiceType::A2a, service).map(|service| (peer, service)))
    }

    /// A mistake in the address is the error of every call.
    pub(crate) fn client(self, outbound: &Outbound) -> Client {
        let carried = |http: HttpClient, url: String| {
            Client::new(http.into_carrier(), &url).in_group(outbound.layer.agent_clients.clone())
        };
        match self.0 {
            Ok((Some(peer), service)) => carried(
                HttpClient::new(outbound.clone()).knowing(&peer),
                service_url(peer.id, &service),
            ),
            Ok((None, service)) => carried(HttpClient::new(outbound.clone()), named_url(&service)),
            Err(error) => {
                let error = CarrierError::from(error).lasting();
                let refuse = move |_: http::Request<Body>| std::future::ready(Err(error.clone()));
                Client::new(tower::service_fn(refuse), "http://mesh")
            }
        }
    }
}

impl From<Peer> for Addressee {
    fn from(peer: Peer) -> Self {
        Self::new(Some(peer), USUAL_AGENT)
    }
}

impl From<&Peer> for Addressee {
    fn from(peer: &Peer) -> Self {
        peer.clone().into()
    }
}

impl From<PeerId> for Addressee {
    fn from(peer: PeerId) -> Self {
        Peer::from(peer).into()
    }
}

impl From<&str> for Addressee {
    fn from(text: &str) -> Self {
        // A mistyped peer ID must not pass for a name.
        let is_bare_name = !text.trim().starts_with(['/', '1']) && text.parse::<Peer>().is_err();
        if is_bare_name || text.contains("://") {
            return Self::new(None, text.trim());
        }
        let neither = |_| {
            Error::Invalid(format!(
                "{text:?} is neither a name such as a2a://helper, a peer ID nor a multiaddr"
            ))
        };
        text.parse::<Peer>().map_err(neither).map_or_else(|error| Self(Err(error)), Self::from)
    }
}

impl From<&String> for Addressee {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}
