use std::{io::ErrorKind, time::SystemTime};

use meshling_host::{Error, Host, Multiaddr, relay};
use meshling_identity::Identity;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
};

use crate::{echo, host, host_with};

async fn listen(host: &Host) -> Multiaddr {
    host.listen(&"/ip4/127.0.0.1/udp/0/quic-v1".parse().unwrap()).await.unwrap()
}

#[tokio::test]
async fn quic_carries_streams_checks_the_peer_and_tells_a_reset_from_an_end() {
    let (dialer, listener) = (host(), host());
    listener.handle("/end", async |_, mut stream| {
        if stream.read_u8().await.unwrap() == 1 {
            stream.finish().await;
        }
    });
    let address = listen(&listener).await;
    assert!(matches!(
        dialer.dial(Identity::generate().peer_id(), &address).await,
        Err(Error::WrongPeer { .. })
    ));

    let by_name = address.to_string().replace("/ip4/127.0.0.1", "/dns4/localhost").parse().unwrap();
    let connection = dialer.dial(listener.peer_id(), &by_name).await.unwrap();
    echo(&connection, 1 << 20).await.unwrap();
    for (is_clean, expected) in [(1, Ok(0)), (0, Err(ErrorKind::ConnectionReset))] {
        let mut stream = connection.open("/end").await.unwrap().detecting_resets();
        stream.write_u8(is_clean).await.unwrap();
        assert_eq!(
            stream.read_to_end(&mut Vec::new()).await.map_err(|error| error.kind()),
            expected
        );
    }
    listener.close().await;
    connection.closed().await;
}

#[tokio::test]
async fn a_circuit_becomes_a_direct_connection_that_outlives_the_relay() {
    let (relay, caller, target) = (host(), host(), host());
    relay::Server::start(&relay, |_| true, SystemTime::now);
    let (address, (connected, mut connections)) = (listen(&relay).await, mpsc::unbounded_channel());
    target.accept_circuits();
    target.reserve(&target.dial(relay.peer_id(), &address).await.unwrap()).await.unwrap();
    let to_relay = caller.dial(relay.peer_id(), &address).await.unwrap();

    caller.on_connection(move |connection| drop(connected.send(connection)));
    caller.dial_through(&to_relay, target.peer_id()).await.unwrap();
    while connections.recv().await.unwrap().is_relayed() {}
    relay.close().await;
    echo(&caller.connection(target.peer_id()).unwrap(), 1000).await.unwrap();
}

#[tokio::test]
async fn without_hole_punching_a_dialer_takes_no_part_in_it() {
    let (dialer, listener) = (host_with(|options| options.hole_punching = false), host());
    echo(&dialer.dial(listener.peer_id(), &listen(&listener).await).await.unwrap(), 1)
        .await
        .unwrap();
    let mut stream =
        listener.connection(dialer.peer_id()).unwrap().open("/libp2p/dcutr").await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::Unsupported);
}
