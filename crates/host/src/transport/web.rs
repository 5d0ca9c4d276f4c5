//! JavaScript's WebSocket, which is the only way out of a page. There is no way in.

mod socket;

use std::{future::Pending, io, net::IpAddr, sync::Arc};

use futures::future::{BoxFuture, ready};
use libp2p_core::Multiaddr;

use super::{Endpoint, Pipe, endpoint::Framing};
use crate::{Error, Options, Resolver};

pub(crate) struct Dialer {
    pub(super) resolver: Arc<dyn Resolver>,
}

impl Dialer {
    pub(crate) fn new(options: &Options) -> Self {
        Self { resolver: options.resolver.clone() }
    }

    pub(crate) async fn dial(&self, endpoint: &Endpoint) -> Result<Box<dyn Pipe>, Error> {
        if endpoint.framing == Framing::Tcp {
            let address =
                format!("TCP to {}:{}, with no WebSocket,", endpoint.host(), endpoint.port);
            return Err(Error::UnsupportedAddress(address));
        }
        let socket = socket::open(&endpoint.url()).await;
        Ok(Box::new(socket.map_err(Error::failed("open the WebSocket"))?))
    }
}

pub(crate) enum Listener {}

type Accepted = (Multiaddr, Pending<Result<Box<dyn Pipe>, Error>>);

impl Listener {
    pub(crate) async fn bind(_: &Multiaddr) -> Result<(Self, Multiaddr), Error> {
        Err(Error::failed("listen")("a browser is reached only through a relay"))
    }

    pub(crate) async fn accept(&self) -> io::Result<Accepted> {
        match *self {}
    }
}

/// It is asked only about `/dnsaddr`, since the browser looks up a WebSocket's name itself.
#[derive(Debug)]
pub(crate) struct SystemResolver;

impl Resolver for SystemResolver {
    fn addresses<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(ready(Err(no_lookups())))
    }

    fn texts<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>> {
        Box::pin(ready(Err(no_lookups())))
    }
}

fn no_lookups() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "a browser cannot look up a /dnsaddr")
}
