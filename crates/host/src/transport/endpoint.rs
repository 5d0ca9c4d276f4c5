//! A direct multiaddr, as the sockets need it.

use std::net::IpAddr;

use libp2p_core::{Multiaddr, multiaddr::Protocol};

use crate::Error;

pub(crate) struct Endpoint {
    pub(super) location: Location,
    pub(super) port: u16,
    pub(super) framing: Framing,
}

pub(super) enum Location {
    Ip(IpAddr),
    Name {
        name: String,
        #[cfg_attr(
            target_family = "wasm",
            expect(dead_code, reason = "a browser chooses the address")
        )]
        accepts: fn(&IpAddr) -> bool,
    },
}

#[derive(PartialEq)]
pub(super) enum Framing {
    Tcp,
    WebSocket,
    SecureWebSocket { sni: Option<String> },
    Quic,
}

impl Endpoint {
    pub(crate) fn parse(address: &Multiaddr) -> Result<Self, Error> {
        let unsupported = || Error::UnsupportedAddress(address.to_string());
        let mut parts: Vec<_> = address.iter().collect();
        parts.pop_if(|last| matches!(last, Protocol::P2p(_)));
        let [location, carrier @ (Protocol::Tcp(port) | Protocol::Udp(port)), framing @ ..] =
            parts.as_slice()
        else {
            return Err(unsupported());
        };
        let location = match location {
            Protocol::Ip4(ip) => Location::Ip((*ip).into()),
            Protocol::Ip6(ip) => Location::Ip((*ip).into()),
            Protocol::Dns(name) => Location::Name { name: name.to_string(), accepts: |_| true },
            Protocol::Dns4(name) => {
                Location::Name { name: name.to_string(), accepts: IpAddr::is_ipv4 }
            }
            Protocol::Dns6(name) => {
                Location::Name { name: name.to_string(), accepts: IpAddr::is_ipv6 }
            }
            _ => return Err(unsupported()),
        };
        let is_udp = matches!(carrier, Protocol::Udp(_));
        let framing = match framing {
            [Protocol::QuicV1] if cfg!(feature = "quic") && is_udp => Framing::Quic,
            _ if is_udp => return Err(unsupported()),
            [] => Framing::Tcp,
            [Protocol::Ws(_)] => Framing::WebSocket,
            [Protocol::Wss(_)] | [Protocol::Tls, Protocol::Ws(_)] => {
                Framing::SecureWebSocket { sni: None }
            }
            [Protocol::Tls, Protocol::Sni(name), Protocol::Ws(_)] => {
                Framing::SecureWebSocket { sni: Some(name.to_string()) }
            }
            _ => return Err(unsupported()),
        };
        Ok(Self { location, port: *port, framing })
    }

    #[cfg(feature = "quic")]
    pub(crate) fn is_quic(&self) -> bool {
        self.framing == Framing::Quic
    }

    /// The name for SNI and `Host`. An edge that fronts many names refuses a bare IP address.
    pub(super) fn host(&self) -> String {
        match (&self.framing, &self.location) {
            (Framing::SecureWebSocket { sni: Some(name) }, _)
            | (_, Location::Name { name, .. }) => name.clone(),
            (_, Location::Ip(ip)) => ip.to_string(),
        }
    }

    pub(super) fn url(&self) -> String {
        let (scheme, usual_port) =
            if self.framing == Framing::WebSocket { ("ws", 80) } else { ("wss", 443) };
        let host = self.host();
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        if self.port == usual_port {
            format!("{scheme}://{host}/")
        } else {
            format!("{scheme}://{host}:{}/", self.port)
        }
    }
}
