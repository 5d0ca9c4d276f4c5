//! Addresses by name, with a resolver that knows only loopback.

use std::{collections::HashMap, io, net::IpAddr, sync::Arc};

use futures::future::BoxFuture;
use libp2p_core::multiaddr::Protocol;
use meshling_host::{Host, Multiaddr, Resolver};
use meshling_identity::Identity;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::{echo, host, host_with, listen};

const EDGE: &str = "edge.test";

#[derive(Debug, Default)]
struct Stub(HashMap<&'static str, Vec<String>>);

impl Resolver for Stub {
    fn addresses<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async { Ok(vec![[127, 0, 0, 1].into()]) })
    }

    fn texts<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>> {
        Box::pin(async move { self.0.get(name).cloned().ok_or(io::ErrorKind::NotFound.into()) })
    }
}

fn port_of(address: &Multiaddr) -> u16 {
    address
        .iter()
        .find_map(|part| if let Protocol::Tcp(port) = part { Some(port) } else { None })
        .unwrap()
}

/// Ends TLS in front of `behind`, for callers that name it in both SNI and `Host`. Returns its
/// port and its certificate.
async fn edge(behind: &Host) -> (u16, Vec<u8>) {
    let issued = rcgen::generate_simple_self_signed([EDGE.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.key_pair.serialize_der().into());
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)
            .unwrap();
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (port, backend) =
        (listener.local_addr().unwrap().port(), port_of(&listen(behind, "/ws").await));
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let Ok(tls) = acceptor.accept(tcp).await else { continue };
            let is_named = tls.get_ref().1.server_name() == Some(EDGE);
            let mut tls = BufReader::new(tls);
            let head = String::from_utf8_lossy(tls.fill_buf().await.unwrap()).to_lowercase();
            if is_named && head.contains(&format!("\r\nhost: {EDGE}:{port}\r\n")) {
                let mut backend = TcpStream::connect(("127.0.0.1", backend)).await.unwrap();
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut tls, &mut backend).await },
                );
            }
        }
    });
    (port, issued.cert.der().to_vec())
}

#[tokio::test]
async fn a_secure_websocket_is_dialed_by_name_with_its_certificate_verified() {
    let router = host();
    let ((port, root), id, other) =
        (edge(&router).await, router.peer_id(), Identity::generate().peer_id());
    let decoy = host();
    let records = HashMap::from([
        (
            "_dnsaddr.mesh.test",
            vec![
                "v=other".into(),
                format!("dnsaddr=/dnsaddr/eu.mesh.test/p2p/{id}"),
                "dnsaddr=/dnsaddr/mesh.test".into(),
            ],
        ),
        (
            "_dnsaddr.eu.mesh.test",
            vec![
                format!("dnsaddr={}", listen(&decoy, "").await),
                format!("dnsaddr=/dns4/{EDGE}/tcp/{port}/wss/p2p/{id}"),
            ],
        ),
    ]);
    let dialer = host_with(|options| {
        (options.resolver, options.extra_roots) = (Arc::new(Stub(records)), vec![root])
    });
    let dial = async |peer, address: String| dialer.dial(peer, &address.parse().unwrap()).await;

    for address in [
        format!("/dns4/{EDGE}/tcp/{port}/wss"),
        format!("/dns/{EDGE}/tcp/{port}/tls/ws"),
        format!("/ip4/127.0.0.1/tcp/{port}/tls/sni/{EDGE}/ws"),
        format!("/dnsaddr/mesh.test/p2p/{id}"),
    ] {
        echo(&dial(id, address).await.unwrap(), 100_000).await.unwrap();
    }
    assert!(decoy.connection(dialer.peer_id()).is_none());

    let failure = async |peer, address| dial(peer, address).await.unwrap_err().to_string();
    assert!(failure(id, format!("/dns4/other.test/tcp/{port}/wss")).await.contains("certificate"));
    assert!(
        failure(id, format!("/dns6/{EDGE}/tcp/{port}/wss"))
            .await
            .contains("no address of that family")
    );
    assert!(
        failure(other, "/dnsaddr/mesh.test".into()).await.contains("lists no address of this peer")
    );

    let wary = host_with(|options| options.resolver = Arc::new(Stub::default()));
    let untrusted = wary.dial(id, &format!("/dns4/{EDGE}/tcp/{port}/wss").parse().unwrap()).await;
    assert!(untrusted.unwrap_err().to_string().contains("certificate"));
}

#[tokio::test]
async fn the_system_resolves_localhost() {
    let listener = host();
    let address = format!("/dns4/localhost/tcp/{}", port_of(&listen(&listener, "").await));
    echo(&host().dial(listener.peer_id(), &address.parse().unwrap()).await.unwrap(), 10)
        .await
        .unwrap();
}
