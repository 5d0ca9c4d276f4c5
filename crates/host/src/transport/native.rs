//! TCP, with or without a WebSocket and its TLS.

mod system_resolver;
mod websocket;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::future::select_ok;
use libp2p_core::{Multiaddr, multiaddr::Protocol};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::OnceCell,
};
use tokio_rustls::TlsConnector;

pub(crate) use self::system_resolver::SystemResolver;
use super::{
    Endpoint, MAX_RESOLVED, Pipe,
    endpoint::{Framing, Location},
    resolve,
};
use crate::{Error, Options, Resolver};

/// The head start that each IP address of a name has over the next.
const STAGGER: Duration = Duration::from_millis(250);

pub(crate) struct Dialer {
    pub(super) resolver: Arc<dyn Resolver>,
    extra_roots: Vec<Vec<u8>>,
    web_tls: OnceCell<TlsConnector>,
}

impl Dialer {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            resolver: options.resolver.clone(),
            extra_roots: options.extra_roots.clone(),
            web_tls: OnceCell::new(),
        }
    }

    pub(crate) async fn dial(&self, endpoint: &Endpoint) -> Result<Box<dyn Pipe>, Error> {
        let connect = async |remote| {
            without_delay(TcpStream::connect(remote).await.map_err(Error::failed("connect"))?)
        };
        let tcp = self.race(endpoint, connect).await?;
        match &endpoint.framing {
            Framing::WebSocket => websocket::connect(&endpoint.url(), tcp).await,
            Framing::SecureWebSocket { .. } => {
                let failed = Error::failed("verify the server's certificate");
                let name = ServerName::try_from(endpoint.host())
                    .map_err(Error::failed("name the server"))?;
                let tls = self.web_tls().await?.connect(name, tcp).await.map_err(failed)?;
                websocket::connect(&endpoint.url(), tls).await
            }
            _ => Ok(Box::new(tcp)),
        }
    }

    /// The first of the endpoint's IP addresses that `connect` reaches.
    pub(crate) async fn race<T, F>(
        &self,
        endpoint: &Endpoint,
        connect: impl Fn(SocketAddr) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let ips = match &endpoint.location {
            Location::Ip(ip) => vec![*ip],
            Location::Name { name, accepts } => {
                let found = resolve(self.resolver.addresses(name)).await?;
                let usable: Vec<IpAddr> =
                    found.into_iter().filter(accepts).take(MAX_RESOLVED).collect();
                if usable.is_empty() {
                    return Err(Error::failed("resolve the name")(format!(
                        "{name} has no address of that family"
                    )));
                }
                usable
            }
        };
        let attempts = ips.into_iter().zip(0..).map(|(ip, position)| {
            let attempt = connect(SocketAddr::new(ip, endpoint.port));
            Box::pin(async move {
                if position > 0 {
                    tokio::time::sleep(STAGGER * position).await;
                }
                attempt.await
            })
        });
        Ok(select_ok(attempts).await?.0)
    }

    /// Built at first use and off the runtime, since it reads the system's certificates.
    async fn web_tls(&self) -> Result<&TlsConnector, Error> {
        const STEP: &str = "load the trusted certificates";
        let build = async || {
            let roots: Vec<_> =
                self.extra_roots.iter().cloned().map(CertificateDer::from).collect();
            let config = tokio::task::spawn_blocking(|| {
                let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
                let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(
                    roots,
                    provider.clone(),
                )?;
                let builder = rustls::ClientConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?;
                Ok::<_, rustls::Error>(
                    builder
                        .dangerous()
                        .with_custom_certificate_verifier(Arc::new(verifier))
                        .with_no_client_auth(),
                )
            });
            let config = config.await.map_err(Error::failed(STEP))?.map_err(Error::failed(STEP))?;
            Ok(TlsConnector::from(Arc::new(config)))
        };
        self.web_tls.get_or_try_init(build).await
    }
}

pub(crate) struct Listener {
    socket: TcpListener,
    is_websocket: bool,
}

impl Listener {
    /// Also returns the address with the port that was chosen.
    pub(crate) async fn bind(address: &Multiaddr) -> Result<(Self, Multiaddr), Error> {
        let Endpoint {
            location: Location::Ip(ip),
            port,
            framing: framing @ (Framing::Tcp | Framing::WebSocket),
        } = Endpoint::parse(address)?
        else {
            return Err(Error::UnsupportedAddress(address.to_string()));
        };
        let socket = TcpListener::bind((ip, port)).await.map_err(Error::failed("listen"))?;
        let local = socket.local_addr().map_err(Error::failed("listen"))?;
        let listener = Self { socket, is_websocket: framing == Framing::WebSocket };
        let bound = listener.multiaddr(local);
        Ok((listener, bound))
    }

    /// The remote address, and the rest of the work, which must not hold up the next caller.
    pub(crate) async fn accept(
        &self,
    ) -> std::io::Result<(Multiaddr, impl Future<Output = Result<Box<dyn Pipe>, Error>> + use<>)>
    {
        let (tcp, remote) = self.socket.accept().await?;
        let is_websocket = self.is_websocket;
        Ok((self.multiaddr(remote), async move {
            let tcp = without_delay(tcp)?;
            if is_websocket {
                websocket::accept(tcp).await
            } else {
                Ok(Box::new(tcp) as Box<dyn Pipe>)
            }
        }))
    }

    fn multiaddr(&self, socket: SocketAddr) -> Multiaddr {
        let tcp = Multiaddr::from(socket.ip()).with(Protocol::Tcp(socket.port()));
        if self.is_websocket { tcp.with(Protocol::Ws("/".into())) } else { tcp }
    }
}

/// With Nagle's algorithm, a small exchange takes a thousand times as long.
fn without_delay(tcp: TcpStream) -> Result<TcpStream, Error> {
    tcp.set_nodelay(true).map_err(Error::failed("set up the socket"))?;
    // Otherwise a small call waits behind megabytes that the kernel has taken and not yet sent.
    #[cfg(target_os = "linux")]
    if let Err(error) = socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(128 * 1024) {
        tracing::debug!(%error, "could not bound a socket's unsent bytes");
    }
    Ok(tcp)
}
