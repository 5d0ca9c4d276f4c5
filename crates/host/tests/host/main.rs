//! Connections, streams and circuits on loopback.
#![allow(clippy::unwrap_used)]

mod names;
#[cfg(feature = "quic")]
mod quic;
mod relaying;
mod streams;

use meshling_host::{Connection, Host, Multiaddr, Options};
use meshling_identity::Identity;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const ECHO: &str = "/echo/1.0.0";

fn host_with(change: impl FnOnce(&mut Options)) -> Host {
    let mut options = Options::default();
    change(&mut options);
    let host = Host::new(&Identity::generate(), options).unwrap();
    host.handle(ECHO, async |_, stream| {
        let (mut from, mut to) = tokio::io::split(stream);
        tokio::io::copy(&mut from, &mut to).await.ok();
        to.shutdown().await.ok();
    });
    host
}

fn host() -> Host {
    host_with(|_| {})
}

async fn listen(host: &Host, suffix: &str) -> Multiaddr {
    host.listen(&format!("/ip4/127.0.0.1/tcp/0{suffix}").parse().unwrap()).await.unwrap()
}

async fn connect(from: &Host, to: &Host) -> Connection {
    from.dial(to.peer_id(), &listen(to, "").await).await.unwrap()
}

async fn echo(connection: &Connection, length: usize) -> std::io::Result<()> {
    let sent: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
    let (mut from, mut to) =
        tokio::io::split(connection.open(ECHO).await.unwrap().detecting_resets());
    let mut received = vec![0; length];
    tokio::try_join!(to.write_all(&sent), from.read_exact(&mut received))?;
    assert!(sent == received);
    Ok(())
}
