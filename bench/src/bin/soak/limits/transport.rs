//! What a peer can do to a member before, or without, showing a credential.

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt, future::try_join_all, stream::FuturesUnordered};
use meshling_dev::DevMesh;
use meshling_host::{Connection, Host, Multiaddr, Options, floodsub};
use meshling_identity::Identity;
use meshling_wire::{frame::Codec, names::AUTH_PROTOCOL};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::codec::FramedWrite;

use super::{KIB, MIB, Trials, filler};

pub(super) async fn try_all(trials: &mut Trials) -> Result<()> {
    let dev = DevMesh::builder().without_provider().start().await?;
    let member = dev.member().listen("/ip4/127.0.0.1/tcp/0").join().await?;
    let address: Multiaddr = member.direct_addresses().first().context("no address")?.parse()?;
    let peer = host()?;
    let connection = peer.dial(member.peer_id(), &address).await?;

    let long = send_frame(&connection, AUTH_PROTOCOL, 64 * KIB + 1);
    trials.logged("a handshake frame", "limit of 65536", long).await;
    let handshakes = try_join_all((0..300).map(|_| send_frame(&connection, AUTH_PROTOCOL, 0)));
    trials.logged("handshakes a second", "limit of 100", handshakes).await;
    member.close().await;

    let server = Host::new(&Identity::generate(), Options::default())?;
    server.handle(floodsub::PROTOCOL, async |_, stream| {
        floodsub::read(stream).count().await;
    });
    server.handle(HELD, async |_, _stream| std::future::pending().await);
    let tcp = server.listen(&"/ip4/127.0.0.1/tcp/0".parse()?).await?;
    let connection = peer.dial(server.peer_id(), &tcp).await?;
    let long = send_frame(&connection, floodsub::PROTOCOL, MIB + 1);
    trials.logged("a pubsub frame", "limit of 1048576", long).await;

    let socket = socket_of(&server.listen(&"/ip4/127.0.0.1/tcp/0/ws".parse()?).await?)?;
    let long = async {
        let tcp = TcpStream::connect(&socket).await?;
        let (mut ws, _) = tokio_tungstenite::client_async(format!("ws://{socket}"), tcp).await?;
        ws.send(Message::binary(filler(16 * MIB + 1))).await.ok();
        Ok(ws)
    };
    trials.logged("a WebSocket message", "16777216", long).await;

    let streams = async {
        let held = try_join_all((0..2000).map(|_| send_frame(&connection, HELD, 0))).await?;
        // We never open more than a peer allows, except for circuits, which are counted apart.
        peer.dial_through(&connection, Identity::generate().peer_id()).await.ok();
        Ok(held)
    };
    trials.logged("streams of a peer", "limit of 2000", streams).await;

    relays(trials, &peer).await?;

    let socket = socket_of(&tcp)?;
    let silent = async {
        let mut sockets = Vec::new();
        for _ in 0..1025 {
            sockets.push(TcpStream::connect(&socket).await?);
        }
        Ok(sockets)
    };
    trials.logged("connections being secured", "limit of 1024", silent).await;
    tokio::join!(peer.close(), server.close());
    Ok(())
}

async fn relays(trials: &mut Trials, peer: &Host) -> Result<()> {
    let relay = host()?;
    let address = relay.listen(&"/ip4/127.0.0.1/tcp/0".parse()?).await?;
    let connection = peer.dial(relay.peer_id(), &address).await?;
    let circuit = || peer.dial_through(&connection, Identity::generate().peer_id());

    relay.handle(HOP, async |_, stream| {
        let mut frames = FramedWrite::new(stream, Codec::new(usize::MAX));
        frames.send(bytes::Bytes::from(filler(64 * KIB + 1))).await.ok();
        std::future::pending().await
    });
    trials.past("a relay's frame", 64 * KIB, circuit()).await;

    relay.handle(HOP, async |_, _stream| std::future::pending().await);
    let mut circuits: FuturesUnordered<_> = (0..1025).map(|_| circuit()).collect();
    trials.past("circuits through a router", "limit of 1024", circuits.select_next_some()).await;
    relay.close().await;
    Ok(())
}

const HELD: &str = "/meshling/held/1.0.0";
pub(super) const HOP: &str = "/libp2p/circuit/relay/0.2.0/hop";

pub(super) fn host() -> Result<Host> {
    let mut options = Options::default();
    options.max_streams = 2000;
    Ok(Host::new(&Identity::generate(), options)?)
}

fn socket_of(address: &Multiaddr) -> Result<String> {
    Ok(format!("127.0.0.1:{}", address.to_string().split('/').nth(4).context("no port")?))
}

/// Returns the stream, still open. The write may fail, since the peer is meant to hang up.
async fn send_frame(
    connection: &Connection,
    protocol: &'static str,
    length: usize,
) -> Result<impl Send + use<>> {
    let mut frames = FramedWrite::new(connection.open(protocol).await?, Codec::new(usize::MAX));
    frames.send(bytes::Bytes::from(filler(length))).await.ok();
    frames.get_mut().flush().await.ok();
    Ok(frames)
}
