use std::io::ErrorKind;

use futures::{FutureExt, future::join_all};
use meshling_host::{Error, floodsub};
use meshling_identity::Identity;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ECHO, connect, echo, host, host_with, listen};

#[tokio::test]
async fn every_transport_and_security_carries_bytes_both_ways() {
    for suffix in ["", "/ws"] {
        for (dialer_is_browser, listener_is_browser) in
            [(false, false), (true, false), (false, true)]
        {
            let dialer = host_with(|options| options.noise_only = dialer_is_browser);
            let listener = host_with(|options| options.noise_only = listener_is_browser);
            let connection =
                dialer.dial(listener.peer_id(), &listen(&listener, suffix).await).await.unwrap();
            echo(&connection, 1 << 20).await.unwrap();
            echo(&listener.connection(dialer.peer_id()).unwrap(), 10).await.unwrap();
            assert!(connection.is_alive(std::time::Duration::from_mins(1)).await);
        }
    }
}

#[tokio::test]
async fn a_dial_fails_for_another_peer_a_gated_one_or_an_unknown_transport() {
    let (dialer, listener, expected) = (host(), host(), Identity::generate().peer_id());
    let (address, found) = (listen(&listener, "").await, listener.peer_id());
    assert_eq!(dialer.dial(expected, &address).await, Err(Error::WrongPeer { expected, found }));
    let unknown = dialer.dial(found, &"/ip4/127.0.0.1/udp/1/webrtc-direct".parse().unwrap()).await;
    assert!(matches!(unknown, Err(Error::UnsupportedAddress(_))));

    listener.gate(|_| false);
    if let Ok(turned_away) = dialer.dial(found, &address).await {
        turned_away.closed().await;
    }
    dialer.gate(|_| false);
    assert_eq!(dialer.dial(found, &address).await, Err(Error::Gated(found)));
}

#[tokio::test]
async fn an_unknown_protocol_fails_the_stream_and_not_the_connection() {
    let connection = connect(&host(), &host()).await;
    let mut stream = connection.open("/unknown/1.0.0").await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(stream.write_all(b"more").await.is_err() && stream.read_u8().await.is_err());
    echo(&connection, 10).await.unwrap();
}

#[tokio::test]
async fn a_reset_is_told_from_an_end() {
    let (dialer, listener) = (host(), host());
    listener.handle("/end", async |_, mut stream| {
        let is_clean = stream.read_u8().await.unwrap() == 1;
        stream.write_all(b"partial").await.unwrap();
        if is_clean {
            stream.finish().await;
        }
    });
    let connection = connect(&dialer, &listener).await;
    for (is_clean, expected) in [(1, Ok(7)), (0, Err(ErrorKind::ConnectionReset))] {
        let mut stream = connection.open("/end").await.unwrap().detecting_resets();
        stream.write_u8(is_clean).await.unwrap();
        assert_eq!(
            stream.read_to_end(&mut Vec::new()).await.map_err(|error| error.kind()),
            expected
        );
    }
}

#[tokio::test]
async fn streams_past_the_limit_wait_for_a_slot_instead_of_closing_the_connection() {
    let connection = connect(&host(), &host()).await;
    for result in join_all((0..2000).map(|_| echo(&connection, 100))).await {
        result.unwrap();
    }

    let connection = connect(&host_with(|options| options.max_streams = 1), &host()).await;
    let (only, mut waiting) =
        (connection.open(ECHO).await.unwrap(), Box::pin(connection.open(ECHO)));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(connection.is_alive(std::time::Duration::from_mins(1)).await);
    drop(only);
    waiting.await.unwrap();
}

#[test]
fn an_envelope_opens_only_as_its_author_sealed_it() {
    let sealed = floodsub::seal(&Identity::generate(), "topic", 1, b"news".into());
    assert_eq!(floodsub::open(&sealed, "topic"), Some(&b"news"[..]));
    assert_eq!(floodsub::open(&sealed, "other"), None);
    let (mut altered, mut unsigned) = (sealed.clone(), sealed);
    (altered.data, unsigned.signature) = (Some(b"lies".into()), None);
    assert_eq!(
        [floodsub::open(&altered, "topic"), floodsub::open(&unsigned, "topic")],
        [None, None]
    );
}
