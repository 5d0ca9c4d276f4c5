//! QUIC, which brings its own security and streams. One UDP socket both dials and accepts, so
//! that the address at which a router sees it is one that other peers can be told.

mod hole_punch;
mod muxer;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use libp2p_core::{Multiaddr, multiaddr::Protocol, muxing::StreamMuxerBox};
use libp2p_identity::Keypair;
use parking_lot::Mutex;
use quinn::{
    Endpoint, TransportConfig, VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use rustls::pki_types::CertificateDer;

pub(crate) use self::hole_punch::serve as serve_hole_punching;
use self::muxer::Muxer;
use crate::{Error, Host, address, connection::MAX_STREAMS, error::within, upgrade::Upgraded};

/// UDP gives no word of a closed port, so only this ends a dial to one. It is Go's value.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT_MS: u32 = 15_000;
/// Bounds what all of a peer's streams together can make this side buffer.
const RECEIVE_WINDOW: u32 = 64 * 1024 * 1024;

pub(crate) struct Quic {
    client: quinn::ClientConfig,
    server: quinn::ServerConfig,
    punches_holes: bool,
    endpoints: Mutex<Vec<Endpoint>>,
    /// Where each relay sees this host.
    observed: Mutex<Vec<(crate::Connection, SocketAddr)>>,
}

impl Quic {
    pub(crate) fn new(keypair: &Keypair, punches_holes: bool) -> Result<Self, Error> {
        const STEP: &str = "set up QUIC";
        let mut transport = TransportConfig::default();
        transport
            .keep_alive_interval(Some(KEEP_ALIVE))
            .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
            .max_concurrent_bidi_streams(VarInt::from_u32(MAX_STREAMS as u32))
            .max_concurrent_uni_streams(VarInt::from_u32(0))
            .receive_window(RECEIVE_WINDOW.into())
            .datagram_receive_buffer_size(None);
        let transport = Arc::new(transport);

        let client = libp2p_tls::make_client_config(keypair, None).map_err(Error::failed(STEP))?;
        let mut client = quinn::ClientConfig::new(Arc::new(
            QuicClientConfig::try_from(client).map_err(Error::failed(STEP))?,
        ));
        client.transport_config(transport.clone());
        let server = libp2p_tls::make_server_config(keypair).map_err(Error::failed(STEP))?;
        let mut server = quinn::ServerConfig::with_crypto(Arc::new(
            QuicServerConfig::try_from(server).map_err(Error::failed(STEP))?,
        ));
        server.transport_config(transport);
        Ok(Self {
            client,
            server,
            punches_holes,
            endpoints: Mutex::default(),
            observed: Mutex::default(),
        })
    }

    /// Waits until peers have been told of the connections that were closed.
    pub(crate) async fn settle(&self) {
        let endpoints = std::mem::take(&mut *self.endpoints.lock());
        let told = futures::future::join_all(endpoints.iter().map(Endpoint::wait_idle));
        tokio::time::timeout(Duration::from_secs(1), told).await.ok();
    }
}

impl Host {
    pub(crate) async fn dial_quic(&self, remote: SocketAddr) -> Result<Upgraded, Error> {
        let endpoint = {
            let reaches = |local: SocketAddr| {
                local.is_ipv4() == remote.is_ipv4()
                    && (local.ip().is_unspecified()
                        || local.ip().is_loopback() == remote.ip().is_loopback())
            };
            let mut endpoints = self.quic().endpoints.lock();
            match endpoints.iter().find(|endpoint| endpoint.local_addr().is_ok_and(reaches)) {
                Some(endpoint) => endpoint.clone(),
                None => {
                    let endpoint = self.bind_quic(
                        SocketAddr::new(local_ip_for(remote.ip()), 0),
                        self.quic().punches_holes,
                    )?;
                    endpoints.push(endpoint.clone());
                    endpoint
                }
            }
        };
        // An IP address as the name keeps SNI out, as libp2p asks.
        let connecting = endpoint.connect_with(self.quic().client.clone(), remote, "0.0.0.0");
        let connecting = connecting.map_err(Error::failed("connect"))?;
        within(HANDSHAKE_TIMEOUT, "connect", async { established(connecting.await) }).await
    }

    /// Returns the address with the port that was chosen.
    pub(crate) fn listen_quic(&self, local: SocketAddr) -> Result<Multiaddr, Error> {
        let endpoint = self.bind_quic(local, true)?;
        let bound = endpoint.local_addr().map_err(Error::failed("listen"))?;
        self.quic().endpoints.lock().insert(0, endpoint);
        Ok(multiaddr(bound))
    }

    fn bind_quic(&self, local: SocketAddr, accepts: bool) -> Result<Endpoint, Error> {
        let failed = Error::failed("open a UDP socket");
        if !accepts {
            return Endpoint::client(local).map_err(failed);
        }
        let endpoint = Endpoint::server(self.quic().server.clone(), local).map_err(failed)?;
        let (host, listening) = (self.clone(), endpoint.clone());
        self.spawn(async move {
            while let Some(incoming) = listening.accept().await {
                host.accept_upgraded(multiaddr(incoming.remote_address()), None, async {
                    established(incoming.await)
                });
            }
        });
        Ok(endpoint)
    }
}

/// The socket address of `/ip4|ip6/…/udp/…/quic-v1`.
pub(crate) fn socket_address(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter().filter(|part| !matches!(part, Protocol::P2p(_)));
    let ip: IpAddr = match parts.next()? {
        Protocol::Ip4(ip) => ip.into(),
        Protocol::Ip6(ip) => ip.into(),
        _ => return None,
    };
    match (parts.next()?, parts.next()?, parts.next()) {
        (Protocol::Udp(port), Protocol::QuicV1, None) => Some(SocketAddr::new(ip, port)),
        _ => None,
    }
}

fn multiaddr(socket: SocketAddr) -> Multiaddr {
    Multiaddr::from(socket.ip()).with(Protocol::Udp(socket.port())).with(Protocol::QuicV1)
}

fn local_ip_for(remote: IpAddr) -> IpAddr {
    match (remote, remote.is_loopback()) {
        (IpAddr::V4(_), true) => Ipv4Addr::LOCALHOST.into(),
        (IpAddr::V4(_), false) => Ipv4Addr::UNSPECIFIED.into(),
        (IpAddr::V6(_), true) => Ipv6Addr::LOCALHOST.into(),
        (IpAddr::V6(_), false) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

fn established(
    handshake: Result<quinn::Connection, quinn::ConnectionError>,
) -> Result<Upgraded, Error> {
    let connection = handshake.map_err(Error::failed("connect"))?;
    let chain = connection
        .peer_identity()
        .and_then(|identity| identity.downcast::<Vec<CertificateDer<'static>>>().ok());
    let peer = chain
        .and_then(|chain| Some(libp2p_tls::certificate::parse(chain.first()?).ok()?.peer_id()));
    let peer = peer.ok_or_else(|| {
        Error::failed("secure the connection")("the peer showed no libp2p certificate")
    })?;
    let muxer = StreamMuxerBox::new(Muxer::new(connection));
    Ok(Upgraded { peer: address::from_libp2p(peer), muxer, traffic: None })
}
